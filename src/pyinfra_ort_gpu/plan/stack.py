"""Plans a stack that needs a new generation: the part of planning that uses the network."""

from dataclasses import replace
from functools import partial

from packaging.version import Version

from ..build import cache as builds
from ..catalog.measure.refresh import refresh, with_release
from ..catalog.store import load_catalog
from ..model.findings import Finding, FindingError, causes_first, warning
from ..model.host import Host
from ..model.stack import Lock
from ..model.wheels import Catalog, Wheel
from ..settings import HostSettings, StackSettings
from ..support.once import once
from ..system.repository import carried_minors, carried_tensorrts
from .application import as_answered
from .by_hand import displaced, not_reproduced
from .choose.drift import added_by_hand, would_be_lost
from .choose.model import ResolverInputs, StackPlan, StackRequest
from .choose.pythons import python_options
from .choose.stack import resolve_stack
from .packages import wheels
from .packages.c_api import c_api_files
from .packages.compile import Kind, Question, solve
from .packages.files import application_question, lock_stack, stack_question
from .project.requirements import read_application
from .steering import Steering


class StackPlanner:
    """Plans a new generation. Unless `thorough`, it fetches little and locks nothing."""

    def __init__(
        self,
        host: Host,
        shared: HostSettings,
        settings: StackSettings,
        thorough: bool,
        broken: bool = False,
    ) -> None:
        self.host = host
        self.shared = shared
        self.settings = settings
        self.thorough = thorough
        self.broken = broken  # the installed stack will be made again, even if it still fits
        self.dead_links: dict[Wheel, Finding] = {}

    def plan(self, inputs: ResolverInputs) -> StackPlan:
        application = inputs.application
        named = self.settings.version.named or application.ort.named or application.gpu.named
        inputs = replace(inputs, catalog=_catalog(self.settings.index_url, named))
        findings: list[Finding] = []
        if self.thorough:
            first = resolve_stack(self.host, self.settings, inputs)
            carried, findings = carried_minors(self.host, self.shared, first)
            inputs = inputs.with_lookups(cuda_minors=carried)
            tensorrt = first.spec and first.spec.tensorrt
            if self.settings.tensorrt and not (tensorrt and tensorrt.source == "existing"):
                inputs = inputs.with_lookups(
                    tensorrt_versions=carried_tensorrts(self.host, self.shared)
                )
        plan = self._with_application(inputs)
        findings += self._passed_over(plan)
        return replace(plan, findings=causes_first([*plan.findings, *findings]))

    def _passed_over(self, plan: StackPlan) -> list[Finding]:
        """Warn of the dead links that led to this plan. They are errors if it has no good wheel."""
        dead, spec = self.dead_links, plan.spec
        manifest = plan.installed and plan.installed.manifest
        in_use = manifest and manifest.spec.wheel.origin
        # A dead link must not take a host back from the wheel that it has.
        if dead and (not spec or any(wheel.origin == in_use for wheel in dead)):
            raise FindingError(*dead.values())
        return [
            warning(
                fault.code,
                f"ORT {wheel.build.version} was passed over. {fault.message}",
                f"{fault.remedy} Then deploy with ort_upgrade=true.",
            )
            for wheel, fault in dead.items()
        ]

    def _with_application(self, inputs: ResolverInputs) -> StackPlan:
        plan = self._resolve(inputs)
        if not plan.spec or plan.action == "refuse":
            return plan
        question = self._question(plan, inputs)
        if inputs.application.lines:
            asked = partial(self._asked, inputs, plan.spec.python.version)
            fitted = Steering(self._resolve, asked, self._pythons(plan, inputs)).fit()
            plan, inputs = fitted.plan, fitted.inputs
            if not fitted.usable or not plan.spec:
                return plan
            question = as_answered(fitted)
            if not self.thorough and plan.spec.wheel.source == "index":
                solve(stack_question(plan.spec, question, inputs.packages.nvidia_wheels, None, {}))
        if not self.thorough or not plan.spec:
            return plan
        if plan.spec.wheel.recipe and not (
            plan.spec.wheel.measured and wheels.cached_file(plan.spec.wheel)
        ):
            builds.shared_build(builds.build_key(self.host, plan)).expected.add(self.host.name)
            return plan  # it is locked once the controller has the wheel
        return self._locked(plan, inputs, question)

    def _pythons(self, plan: StackPlan, inputs: ResolverInputs) -> list[Version]:
        """List the Pythons to try: the plan's, the host's others, then the nearest standalone."""
        assert plan.spec
        first = plan.spec.python.version
        request = StackRequest(self.host, self.settings, inputs, plan.target, None)
        options = sorted(
            python_options(request, standalone=True),
            key=lambda p: (p.standalone, abs(p.version.minor - first.minor), p.version < first),
        )
        return list(dict.fromkeys([first, *(option.version for option in options)]))

    def _asked(
        self, inputs: ResolverInputs, first: Version, python: Version
    ) -> tuple[ResolverInputs, Question] | None:
        """Pose the application's question for one Python, if a stack can have that Python."""
        # The pins of ONNX Runtime may have markers, which were read for a guess of the Python.
        settings = self.settings
        own = read_application(
            settings.requirements,
            self.host.arch,
            python,
            settings.extras,
            settings.requirements_folder,
        )
        application = replace(inputs.application, ort=own.ort, cpu=own.cpu, gpu=own.gpu)
        for each in (application, *([inputs.application] if python == first else [])):
            inputs = replace(inputs, application=each).with_packages(python=python)
            plan = self._resolve(inputs)
            if plan.spec and plan.spec.python.version == python:
                question = self._question(plan, inputs)
                if plan.spec.wheel.source != "index":
                    question = replace(question, excludes=(*question.excludes, "onnxruntime-gpu"))
                return inputs, question
        return None

    def _resolve(self, inputs: ResolverInputs) -> StackPlan:
        """Resolve, and again whenever the choice rests on a wheel that has yet to be inspected."""
        while True:
            plan = resolve_stack(self.host, self.settings, inputs)
            if not plan.spec or not self.thorough:
                return plan
            wheel = plan.spec.wheel
            if wheel.measured and not self._gone(wheel):
                return plan
            if wheel.measured:
                found = None
            elif not wheel.recipe:
                found = self._inspected(wheel)
            elif not (found := builds.cached_build(self.host, plan)):
                return plan
            if found:
                inputs = inputs.with_lookups(
                    inspected_wheels=(*inputs.lookups.inspected_wheels, found)
                )
            else:
                inputs = inputs.with_lookups(missing_wheels=(*inputs.lookups.missing_wheels, wheel))

    def _inspected(self, wheel: Wheel) -> Wheel | None:
        """Inspect a declared wheel. Return None if it cannot be had, so that the next is tried."""
        try:
            return wheels.inspected(wheel, self.shared.wheel_mirror)
        except FindingError as refusal:
            fault = refusal.findings[0]
            # The other wheels of a feed are on the same server, and a full disk has room for none.
            if wheel.feed or fault.code not in wheels.DEAD_LINK:
                raise
            self.dead_links[wheel] = fault
            return None

    def _gone(self, wheel: Wheel) -> bool:
        """Say whether this is a build of ours that the controller and the host have lost."""
        on_host = wheel.build.files[0].sha256 in self.host.prefix.shipped
        return bool(wheel.recipe) and not on_host and not wheels.cached_file(wheel)

    def _question(self, plan: StackPlan, inputs: ResolverInputs) -> Question:
        assert plan.spec
        assert self.host.glibc
        kind = Kind(plan.spec.python.version, self.host.arch, self.host.glibc)
        question = application_question(inputs.application, kind, self.settings.index_url)
        manifest = plan.installed and plan.installed.manifest
        if manifest and not self.settings.upgrade:
            # ONNX Runtime is left to move, so that the answer shows the newest that is allowed.
            kept = (p for p in manifest.lock.packages if p.name != "onnxruntime-gpu")
            return replace(question, preferred=tuple((p.name, p.version) for p in kept))
        return question

    def _locked(self, plan: StackPlan, inputs: ResolverInputs, question: Question) -> StackPlan:
        """Add the lock to a plan. Packages that were added by hand come along."""
        lock = self._lock(plan, inputs, question, {})
        installed = plan.installed
        if not installed or not installed.manifest:
            return replace(plan, lock=lock)
        if plan.action == "keep" and _versions(installed.manifest.lock) != _versions(lock):
            plan = replace(plan, action="install", reasons=("Newer packages are available.",))
        try:
            lock = self._with_added_by_hand(plan, inputs, question, lock)
        except FindingError:
            if plan.action != "keep" or self.broken:
                raise
            return replace(plan, lock=lock)  # no generation is made, so nothing is lost
        findings = [f for f in plan.findings if lock.by_hand or f.code != "added-by-hand"]
        return replace(plan, lock=lock, findings=tuple(findings))

    def _with_added_by_hand(
        self, plan: StackPlan, inputs: ResolverInputs, question: Question, lock: Lock
    ) -> Lock:
        """Lock the packages that were added by hand too. Refuse unless the index has the same."""
        installed = plan.installed
        assert installed
        if lost := displaced(installed, lock, question):
            cause = "A requirement depends on that name, and the index has other files for it."
            raise FindingError(would_be_lost(installed, lost, cause))
        asked_for = {package.name for package in lock.packages}
        by_hand = {n: v for n, v in added_by_hand(installed).items() if n not in asked_for}
        if not by_hand:
            return lock
        # A namesake's source package must not be built: that would run its code here.
        question = replace(question, binary=(*question.binary, *by_hand))
        try:
            lock = self._lock(plan, inputs, question, by_hand)
        except FindingError as refusal:
            cause = "The index does not give wheels of them all that suit the stack."
            raise FindingError(
                would_be_lost(installed, by_hand, cause), *refusal.findings
            ) from None
        if lost := not_reproduced(installed, by_hand, lock, question):
            cause = "The index has other files under that name and version."
            raise FindingError(would_be_lost(installed, lost, cause))
        return lock

    def _lock(
        self, plan: StackPlan, inputs: ResolverInputs, question: Question, by_hand: dict[str, str]
    ) -> Lock:
        assert plan.spec
        url = None
        if plan.spec.wheel.source != "index":
            url = wheels.wheel_file(
                plan.spec.wheel, self.settings.wheel, self.shared.wheel_mirror
            ).as_uri()
        question = stack_question(plan.spec, question, inputs.packages.nvidia_wheels, url, by_hand)
        lock = lock_stack(plan.spec, question, inputs.application, by_hand)
        return replace(lock, extras=c_api_files(plan, self.shared.wheel_mirror))


def _versions(lock: Lock) -> dict[str, str]:
    """Return the versions of the packages that the settings ask for."""
    return {p.name: p.version for p in lock.packages if p.name not in lock.by_hand}


@once
def _catalog(index: str | None, named: Version | None) -> Catalog:
    catalog = _offered(index) if index else load_catalog()
    if named and len(named.release) > 1:
        depth = len(named.release)
        if all(build.version.release[:depth] != named.release for build in catalog.ort):
            return with_release(catalog, named, index)
    return catalog


@once
def _offered(index: str) -> Catalog:
    return refresh(load_catalog(), index)
