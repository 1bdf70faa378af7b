"""Finds what would undo a repair at the project's next step, and the edit that prevents it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from shlex import join, quote

from packaging.requirements import Requirement
from packaging.version import Version

from ...catalog.uses import read_requirements
from ...model.findings import Finding, warning
from ..checks.remedies import conda_install, pip
from ..environment.case import Case
from ..environment.hooks import Hook
from ..environment.model import Distribution
from .listings import CPU, GPU, Listing, named


@dataclass(frozen=True)
class Repaired:
    """The state of an environment after a repair, as far as the repair relies on it."""

    versions: dict[str, Version]  # of ONNX Runtime, NVIDIA's libraries, and what was replaced
    outgoing: Sequence[Distribution] = ()  # the packages that were removed or replaced
    alias: Version | None = None  # the release at which the CPU package counts as installed
    cuda_major: int = 0

    @property
    def removed(self) -> set[str]:
        return {each.name for each in self.outgoing if not each.is_alias} - set(self.versions)


@dataclass(frozen=True)
class Difference:
    """How a file disagrees with a repaired environment."""

    listing: Listing
    unwanted: tuple[str, ...]  # the names that it must no longer ask for
    contradicted: tuple[str, ...]  # those that it asks for at other versions
    pins: dict[str, Version]  # what it must ask for instead, or as well

    @property
    def lines(self) -> list[str]:
        return [f"{name}=={version}" for name, version in self.pins.items()]


def differences(listings: Sequence[Listing], repaired: Repaired) -> Iterator[Difference]:
    """Yield a difference for each file that would change the repaired packages."""
    has_gpu_file = any(each.named(GPU) and not each.named(CPU) for each in listings)
    for listing in listings:
        is_for_cpus = has_gpu_file and listing.named(CPU) and not listing.named(GPU)
        if is_for_cpus and CPU not in repaired.removed:
            continue  # it is the project's alternative, for other machines
        unwanted = [name for name in sorted({CPU, *repaired.removed}) if listing.named(name)]
        if CPU in unwanted and _is_satisfied_by_alias(listing, repaired):
            unwanted.remove(CPU)
        pins = {
            name: version
            for name, version in repaired.versions.items()
            if not _allows(listing.named(name), version)
        }
        contradicted = [name for name in pins if listing.named(name)]
        if unwanted or contradicted or (pins and listing.is_whole):
            yield Difference(listing, tuple(unwanted), tuple(contradicted), pins)


def threats(case: Case, listings: Sequence[Listing], repaired: Repaired) -> list[Finding]:
    """Return a warning for each thing that would undo the repair."""
    findings = [_of_file(case, each, repaired) for each in differences(listings, repaired)]
    findings += _of_conda(case, repaired)
    if not any(each.tool == "uv" for each in listings):  # uv installs only what its lock lists
        findings += _of_packages(case, repaired)
    if not listings:
        findings += _of_other_tools(repaired)
    return findings


def _allows(requirements: Sequence[Requirement], version: Version) -> bool:
    return any(each.specifier.contains(version, True) for each in requirements)


def _is_satisfied_by_alias(listing: Listing, repaired: Repaired) -> bool:
    """Say whether a lock that cannot leave out the CPU package will take it to be installed."""
    if listing.tool == "uv" or not listing.cpu_dependents or not repaired.alias:
        return False
    return _allows(listing.named(CPU), repaired.alias)


def _of_file(case: Case, difference: Difference, repaired: Repaired) -> Finding:
    listing = difference.listing
    effects = []
    if difference.unwanted:
        effects.append(f"bring back {', '.join(difference.unwanted)}")
    if difference.contradicted:
        effects.append(f"replace {', '.join(difference.contradicted)}")
    if not effects:
        effects.append(f"remove {', '.join(difference.pins)}")
    step = "install" if listing.tool == "pip" and not listing.is_whole else "install or sync"
    message = f"The next {step} from {listing.path} would {' and '.join(effects)}."
    if listing.tool != "poetry":
        return warning("not-lasting", message, _edit_in_words(difference))
    if listing.cpu_dependents and repaired.alias:
        message += (
            f" Poetry cannot leave out a requirement of {', '.join(listing.cpu_dependents)}, "
            "so every new environment will need --fix too."
        )
    return warning("not-lasting", message, _poetry_commands(case, difference, repaired))


def _edit_in_words(difference: Difference) -> str:
    listing = difference.listing
    steps = []
    if difference.unwanted or difference.contradicted:
        steps.append(f"take out {', '.join([*difference.unwanted, *difference.contradicted])}")
    if difference.pins:
        steps.append(f"add {', '.join(difference.lines)}")
    edit = ", and ".join(steps)
    if listing.tool == "pip":
        source = f"the source of {listing.path}" if listing.is_whole else listing.path
        return f"In {source}, {edit}."
    remedy = f"In {listing.folder}/pyproject.toml, {edit}."
    if listing.tool == "uv" and listing.cpu_dependents:
        remedy += f' Under [tool.uv], set exclude-dependencies = ["{CPU}"].'
    return f"{remedy} Then run `{listing.tool} lock`."


def _poetry_commands(case: Case, difference: Difference, repaired: Repaired) -> str:
    """Write commands that change only the lock: an uninstall would delete the GPU build's files."""
    listing = difference.listing
    declared = _poetry_names(listing)
    lines = difference.lines
    if CPU in difference.unwanted and listing.cpu_dependents and repaired.alias:
        lines.append(f"{CPU}=={repaired.alias}")
    outgoing = [n for n in (*difference.unwanted, *difference.contradicted) if named(declared, n)]
    commands = [f"cd {quote(listing.folder)}"]
    if outgoing:
        commands.append(join(["poetry", "remove", "--lock", *outgoing]))
    if lines:
        where = ["--platform", "linux", "--python", f"~{case.environment.version}"]
        commands.append(join(["poetry", "add", "--lock", *where, *lines]))
    return " && ".join(commands)


def _poetry_names(listing: Listing) -> list[Requirement]:
    """List what a Poetry project itself declares, in its standard tables and in Poetry's own."""
    poetry = listing.pyproject.get("tool", {}).get("poetry", {})
    lines = list(listing.pyproject.get("project", {}).get("dependencies", ()))
    for table in (poetry, *poetry.get("group", {}).values()):
        lines += table.get("dependencies", ())
    return list(read_requirements(lines))


def _of_conda(case: Case, repaired: Repaired) -> Iterator[Finding]:
    """Warn if wheels took the place of conda's packages, since conda will put its own back."""
    theirs = {each.name: each for each in repaired.outgoing if each.record["installer"] == "conda"}
    if not theirs:
        return
    wheels = [name for name in theirs if name in repaired.versions and name != GPU]
    specs = [f"{name}={repaired.versions[name].major}" for name in wheels]
    steps = []
    if any(each.is_ort for each in theirs.values()):
        hook = Hook(CPU, (), ()).name  # conda's build finds conda's libraries by itself
        steps.append(join(["rm", "-f", f"{case.environment.record['site']}/{hook}"]))
        wheels += [GPU, *([CPU] if repaired.alias else [])]
        specs += [f"{CPU}=*=*cuda*", f"cuda-version<{repaired.cuda_major + 1}"]
    message = (
        f"Wheels take the place of conda's {', '.join(theirs)}. conda writes over them when it "
        "next updates the environment, or installs a package that depends on one. To last, its "
        "own builds must fit, here and in any environment.yml."
    )
    steps.append(pip(case, wheels))
    steps.append(conda_install(case, "-c", "conda-forge", "--force-reinstall", *specs))
    yield warning("not-lasting", message, " && ".join(filter(None, steps)))


def _of_packages(case: Case, repaired: Repaired) -> Iterator[Finding]:
    """Warn of each installed package that requires another release of ONNX Runtime."""
    release = repaired.versions.get(GPU)
    for package in case.environment.application:
        for limit in filter(None, map(package.required.get, (CPU, GPU))):
            if release and not _allows([limit], release):
                message = (
                    f"{package} requires {limit.name}{limit.specifier}, so the next install of "
                    f"it would write that over {GPU} {release}."
                )
                remedy = (
                    f"Take a release of {package.name} that allows ONNX Runtime {release}, or "
                    "always install it with --no-deps."
                )
                yield warning("not-lasting", message, remedy)


def _of_other_tools(repaired: Repaired) -> Iterator[Finding]:
    """Warn if a tool that follows a lock file installed the old packages, and none was found."""
    for each in repaired.outgoing:
        tool = each.record["installer"]
        is_same = repaired.versions.get(each.name) == each.version
        if tool.lower().startswith(("poetry", "pdm", "uv-pixi")) and not is_same:
            message = f"{tool} installed {each}, and its next install would bring that back."
            remedy = "Run `ort-gpu doctor --fix` in the project's folder, to be told the edit."
            yield warning("not-lasting", message, remedy)
            return
