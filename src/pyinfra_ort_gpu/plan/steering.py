"""Finds the Python for which the application's packages can be had."""

import re
from collections.abc import Callable
from dataclasses import replace

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from ..catalog.index import list_wheels
from ..model.findings import FindingError
from ..support.once import once
from ..support.tags import supported_tags
from .application import Fitted, Fitter
from .choose.model import ResolverInputs, StackPlan
from .packages.compile import Question, solve


class Steering:
    """Tries the resolver's own choice of Python first, and then the others, nearest first.

    `asked` gives the supply and the question for one Python, or None if no stack can have it.
    """

    def __init__(
        self,
        resolve: Callable[[ResolverInputs], StackPlan],
        asked: Callable[[Version], tuple[ResolverInputs, Question] | None],
        pythons: list[Version],
    ) -> None:
        self.resolve = resolve
        self.asked = asked
        self.pythons = pythons

    def fit(self) -> Fitted:
        """Return the first fit. Raises the first Python's findings if none has the packages."""
        failure: FindingError | None = None
        binary: tuple[str, ...] = ()  # packages that are not to be built again for each Python
        same: list[str] = []  # nor is an older release of them any better than a build
        compiled: tuple[ResolverInputs, Question] | None = None
        why, tried = "", []
        for python in self.pythons:
            if not (found := self.asked(python)):
                continue
            tried.append(python)
            try:
                inputs, question = found
                constraints = (*question.constraints, *same)
                question = replace(question, binary=binary, constraints=constraints)
                if not (unbuilt := self._unbuilt(question)):
                    return _because(self._fitted(inputs, question), why)
                compiled, binary = compiled or (inputs, question), (*binary, *unbuilt)
                same += unbuilt.values()
                why = why or f"{', '.join(unbuilt.values())} has no wheel for Python {python}"
            except FindingError as refusal:
                if refusal.findings[0].code != "unresolvable":
                    raise
                failure = failure or refusal
                binary += tuple(re.findall(r"Failed to build `([\w.-]+)==", str(refusal)))
                why = why or f"the requirements cannot be met on Python {python}"
        if compiled:
            return self._fitted(*compiled)
        assert failure
        first, *rest = failure.findings
        if others := ", ".join(map(str, sorted(tried[1:]))):
            first = replace(first, message=f"{first.message}\nPython {others} did no better.")
        elif not first.kind:
            advice = "Another Python may do, if ort_python and the project allow one."
            first = replace(first, remedy=f"{first.remedy} {advice}")
        raise FindingError(first, *rest)

    def _fitted(self, inputs: ResolverInputs, question: Question) -> Fitted:
        """Fit one Python, or another if only that has a release of ORT for the packages' CUDA."""
        fitter = Fitter(self.resolve, inputs)
        first = fitter.ask(question)
        for python in () if first.plan.spec else self.pythons:
            trial = first.inputs.with_packages(python=python, newest_ort=None)
            if python == inputs.packages.python or not self.resolve(trial).spec:
                continue
            try:
                if (found := self.asked(python)) and not self._unbuilt(found[1]):
                    other = Fitter(self.resolve, found[0]).fit(found[1])
                    if other.usable:
                        why = (
                            f"no release for Python {inputs.packages.python} has the packages' CUDA"
                        )
                        return _because(other, why)
            except FindingError as refusal:
                if refusal.findings[0].code != "unresolvable":
                    raise
        fitted = fitter.fit(question)
        if not fitted.usable and inputs.application.cpu.named:  # such a pin says nothing of CUDA
            yielded = Fitter(self.resolve, inputs.with_packages(ignore_cpu_pin=True)).fit(question)
            return yielded if yielded.usable else fitted
        return fitted

    def _unbuilt(self, question: Question) -> dict[str, str]:
        """Name the packages that the host would compile, although another Python has a wheel."""
        kind = question.kind
        unbuilt = {}
        for package in solve(question):
            name, version = release = package["name"], package.get("version", "0")
            # One that the stack already holds is known to build.
            if (
                "sdist" in package
                and not package.get("wheels")
                and release not in question.preferred
            ):
                tags = _tags(name, Version(version), question.index)
                served = {
                    p for p in self.pythons if tags & {*supported_tags(p, kind.arch, kind.glibc)}
                }
                if served and kind.python not in served:
                    unbuilt[name] = f"{name}=={version}"
        return unbuilt


@once
def _tags(name: str, version: Version, index: str | None) -> set[Tag]:
    files = (wheel.file for wheel in list_wheels(name, index) if wheel.version == version)
    return {tag for file in files for tag in parse_wheel_filename(file.filename)[3]}


def _because(fitted: Fitted, why: str) -> Fitted:
    if not why:
        return fitted
    reason = f"It takes Python {fitted.question.kind.python}, because {why}."
    return replace(fitted, plan=replace(fitted.plan, reasons=(*fitted.plan.reasons, reason)))
