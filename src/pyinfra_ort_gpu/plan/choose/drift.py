"""How an installed stack differs from what was built, and whether a rollback holds it."""

import hashlib
import json
import shlex
from collections.abc import Iterable
from dataclasses import replace

from packaging.utils import canonicalize_name, canonicalize_version

from ...model.findings import Finding, causes_first, error, warning
from ...model.stack import InstalledStack, Spec
from ...settings import StackSettings
from ...support.versions import Wanted
from .model import PackageLimits, ResolverInputs, StackPlan

RETRY = "To try the same change again, deploy with --data ort_retry=true, or --retry."
# What the first release digested for a `held` file, in its order. Such files must still hold.
_FIRST_DIGEST = (
    *("version", "cuda", "cudnn", "python", "cuda_source", "system_site_packages", "requirements"),
    *("wheel", "build", "build_source", "build_options", "tensorrt", "c_api"),
)


def damage(installed: InstalledStack) -> list[str]:
    """List, in words, the damage to a stack that only a new generation can repair."""
    if not installed.manifest:
        return ["its manifest cannot be read"] if installed.current else []
    found = dict(installed.distributions)
    problems = []
    if "onnxruntime" in found:
        problems.append(f"the CPU package onnxruntime {found['onnxruntime']} was installed over it")
    for package in installed.manifest.lock.packages:
        version = found.get(canonicalize_name(package.name))
        if not version:
            problems.append(f"{package.name} {package.version} is gone")
        elif canonicalize_version(version) != canonicalize_version(package.version):
            problems.append(f"{package.name} {package.version} is now {version}")
    if "." in installed.damaged:
        problems.append("it was copied or moved here, and works only where it was made")
    names = dict.fromkeys(path.rpartition("/")[2] for path in installed.damaged if path != ".")
    problems += [f"{name} is missing or changed" for name in names]
    return problems + [f"{path} is gone" for path in installed.gone]


def is_broken(installed: InstalledStack) -> bool:
    """Say whether the current generation has changed files, no manifest or no GPU wheel."""
    return bool(installed.damaged or not installed.manifest or lost_gpu_wheel(installed))


def lost_gpu_wheel(installed: InstalledStack) -> Finding | None:
    """Return an error if the CPU package has replaced onnxruntime-gpu, or that is gone."""
    found = dict(installed.distributions)
    ours = (
        {package.name for package in installed.manifest.lock.packages} if installed.manifest else ()
    )
    if "onnxruntime" not in found and ("onnxruntime-gpu" in found or "onnxruntime-gpu" not in ours):
        return None
    message = f"Stack {installed.name} has lost its GPU build of ONNX Runtime."
    return error("cpu-wheel-shadow", message, "deploys/ort_gpu.py repairs it, in a new generation.")


def refuse_blind_upgrade(plan: StackPlan) -> StackPlan:
    """Refuse to replace a stack whose manifest is lost, if that could change its release.

    The plan goes ahead if the release stays the same, or if the settings name one.
    """
    installed, settings = plan.installed, plan.settings
    if plan.action != "install" or not plan.spec or not installed or installed.manifest:
        return plan
    release = dict(installed.distributions).get("onnxruntime-gpu")
    chosen = settings.upgrade or settings.wheel or (settings.version or plan.application.ort).named
    same = release == str(plan.spec.wheel.build.version)
    if not (installed.current or installed.orphaned) or same or (chosen and not installed.held):
        return plan
    what = "manifest cannot be read" if installed.current else "link `current` is lost"
    finding = error(
        "broken-install",
        f"Stack {plan.name} is left alone: its {what}, so a new generation might be an upgrade.",
        f"Pin the release in ort_version{f' (it was {release})' if release else ''}, or allow the "
        "best fit with ort_upgrade=true."
        + (" Then deploy with --data ort_retry=true." if installed.held else ""),
    )
    return replace(plan, action="refuse", findings=causes_first([*plan.findings, finding]))


def added_by_hand(installed: InstalledStack) -> dict[str, str]:
    """Return the name and version of each installed package that the settings did not ask for."""
    if not installed.manifest:
        return {}
    lock = installed.manifest.lock
    ours = {canonicalize_name(package.name) for package in lock.packages} - set(lock.by_hand)
    return {n: v for n, v in installed.distributions if n not in ours and n != "onnxruntime"}


def changed_by_hand(installed: InstalledStack) -> list[str]:
    """Name the packages added by hand that the generation's own lock would not install again."""
    if not installed.manifest:
        return []
    lock, reinstalled = installed.manifest.lock, dict(installed.records)
    locked = {package.name: canonicalize_version(package.version) for package in lock.packages}
    return [
        name
        for name, version in added_by_hand(installed).items()
        if name in reinstalled or locked.get(name) != canonicalize_version(version)
    ]


def would_be_lost(installed: InstalledStack, names: Iterable[str], cause: str) -> Finding:
    """Return the error for a generation that would lose these packages added by hand."""
    versions = added_by_hand(installed)
    lost = sorted(names)
    prefix = installed.folder.rpartition("/")[0]
    uninstall = [f"{prefix}/.ort-gpu/uv", "pip", "uninstall", "-p", f"{installed.folder}/current"]
    return error(
        "added-by-hand",
        f"Stack {installed.name} is left as it is, since a new generation would lose what was "
        f"added by hand: {', '.join(f'{name}=={versions[name]}' for name in lost)}. {cause}",
        "Name the file, URL, folder or index of each in ort_requirements, and run `ort-gpu lock` "
        f"if you use locks. Or uninstall them on the host:\n{shlex.join([*uninstall, *lost])}",
    )


def drift_findings(installed: InstalledStack) -> list[Finding]:
    """Warn of damage to a stack, and of packages that were added to it by hand."""
    findings = []
    problems = damage(installed)
    if problems:
        more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
        findings.append(
            warning(
                "drift",
                f"Stack {installed.name} has drifted: {'; '.join(problems[:4])}{more}.",
                "deploys/ort_gpu.py repairs it, in a new generation.",
            )
        )
    added = added_by_hand(installed)
    if added:
        listed = ", ".join(f"{name}=={version}" for name, version in added.items())
        findings.append(
            warning(
                "added-by-hand",
                f"Stack {installed.name} holds packages that were added by hand: {listed}.",
                "Add them to ort_requirements, or uninstall them.",
            )
        )
    return findings


def changes(old: Spec, new: Spec) -> list[str]:
    """List what differs between two stacks, as phrases that can follow the word "change"."""
    before = _main_versions(old)
    after = _main_versions(new)
    phrases = [
        f"{part} {before[part]} to {after[part]}" for part in before if before[part] != after[part]
    ]
    if bool(old.c_api) != bool(new.c_api):
        phrases.append("the C API from off to on" if new.c_api else "the C API from on to off")
    if old.wheel.recipe and new.wheel.recipe and old.wheel.recipe != new.wheel.recipe:
        phrases.append("the source or the options of ORT's build")
    if old.strict != new.strict:
        phrases.append(f"ort_strict to {new.strict}")
    if old.application != new.application:
        phrases.append("the application's requirements")
    elif old.own_code != new.own_code:
        phrases.append("the project's code")
    phrases += sorted({f"files/{name}" for name, _ in set(old.files) ^ set(new.files)})
    return phrases or ["some of the stack's files, but none of its main versions"]


def _main_versions(spec: Spec) -> dict[str, object]:
    return {
        "ORT": spec.wheel.build.version,
        "Python": spec.python.version,
        "CUDA": f"{spec.cuda.version} ({spec.cuda.source})",
        "cuDNN": spec.cudnn.version,
        "TensorRT": spec.tensorrt.releases if spec.tensorrt else "none",
    }


def settings_digest(settings: StackSettings, inputs: ResolverInputs) -> str:
    """Digest the settings that shape a stack. A rollback holds while this stays the same.

    Hosts store it. Settings at their defaults are left out, so that adding one changes no digest.
    """
    values = _as_digested(settings, inputs)
    parts = [(name, str(values[name])) for name in sorted(settings.shaping())]
    return hashlib.sha256(json.dumps([parts, str(inputs.application.ort)]).encode()).hexdigest()


def is_held(installed: InstalledStack, settings: StackSettings, inputs: ResolverInputs) -> bool:
    """Say whether the stack was rolled back under these settings, by any release of this tool."""
    if not installed.held:
        return False
    values = _as_digested(settings, inputs)
    first = "\0".join(map(str, [*map(values.get, _FIRST_DIGEST), inputs.application.ort]))
    digests = {settings_digest(settings, inputs)}
    if not settings.files:  # the first release had no such setting
        digests.add(hashlib.sha256(first.encode()).hexdigest())
    # Damage to the file must not lift the hold.
    return not {*digests, "damaged"}.isdisjoint(installed.held.split())


def _as_digested(settings: StackSettings, inputs: ResolverInputs) -> dict[str, object]:
    """Return the settings' values. One that names files counts by their content."""
    return vars(settings) | {
        "requirements": inputs.application.digest
        + "".join(map(" ".join, inputs.application.own_code)),
        "files": json.dumps(inputs.file_digests),
        "wheel": inputs.own_wheel and inputs.own_wheel.build.files[0].sha256,
        "build_source": settings.build_source and settings.build_source.location,
        "c_api": getattr(settings.c_api, "digest", settings.c_api),
    }


def held_to(
    spec: Spec, settings: StackSettings, inputs: ResolverInputs
) -> tuple[StackSettings, ResolverInputs]:
    """Return settings and inputs under which the resolver keeps the stack `spec` as it is."""
    settings = settings.without("upgrade", *settings.shaping())
    settings = replace(settings, system_site_packages=spec.system_site_packages, strict=spec.strict)
    application = replace(inputs.application, ort=Wanted(), cpu=Wanted(), python=Wanted())
    application = replace(application, digest=spec.application, pins=spec.pins)
    application = replace(application, own_code=spec.own_code, own_files=())
    own = spec.wheel if spec.wheel.source != "index" else None
    inputs = replace(inputs, packages=PackageLimits(), locked=None)
    return settings, replace(inputs, application=application, own_wheel=own, held=spec)
