"""How an installed stack differs from what was built."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from packaging.utils import canonicalize_name, canonicalize_version

from ..findings import Finding, warning
from ..settings import StackSettings
from ..stack import InstalledStack, Spec
from .model import Supply


def damage(installed: InstalledStack) -> list[str]:
    """What only a new generation can mend."""
    if not installed.manifest:
        return ["its manifest cannot be read"] if installed.current else []
    found = dict(installed.distributions)
    harm = []
    if "onnxruntime" in found:
        harm.append(f"the CPU package onnxruntime {found['onnxruntime']} was installed over it")
    for package in installed.manifest.lock.packages:
        version = found.get(canonicalize_name(package.name))
        if not version or canonicalize_version(version) != canonicalize_version(package.version):
            harm.append(
                f"{package.name} {package.version} is {f'now {version}' if version else 'gone'}"
            )
    names = dict.fromkeys(path.rpartition("/")[2] for path in installed.damaged)
    harm += [f"{name} is missing or changed" for name in names]
    return harm + [f"{path} is gone" for path in installed.gone]


def added_by_hand(installed: InstalledStack) -> dict[str, str]:
    """Names and versions of the packages that the settings did not ask for."""
    if not installed.manifest:
        return {}
    lock = installed.manifest.lock
    ours = {canonicalize_name(package.name) for package in lock.packages} - set(lock.by_hand)
    return {n: v for n, v in installed.distributions if n not in ours and n != "onnxruntime"}


def drift_findings(installed: InstalledStack) -> list[Finding]:
    findings = []
    if harm := damage(installed):
        more = f"; and {len(harm) - 4} more" if len(harm) > 4 else ""
        findings.append(
            warning(
                "drift",
                f"Stack {installed.name} has drifted: {'; '.join(harm[:4])}{more}.",
                "deploys/ort_gpu.py repairs it, in a new generation.",
            )
        )
    if added := added_by_hand(installed):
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
    pairs = {
        "ORT": (old.wheel.build.version, new.wheel.build.version),
        "Python": (old.python.version, new.python.version),
        "CUDA": (
            f"{old.cuda.version} ({old.cuda.source})",
            f"{new.cuda.version} ({new.cuda.source})",
        ),
        "cuDNN": (old.cudnn.version, new.cudnn.version),
        "TensorRT": tuple(s.tensorrt.releases if s.tensorrt else "none" for s in (old, new)),
    }
    said = [
        f"{part} {before} to {after}" for part, (before, after) in pairs.items() if before != after
    ]
    if bool(old.c_api) != bool(new.c_api):
        said.append("no C API to one" if new.c_api else "the C API to none")
    if old.application != new.application:
        said.append("its requirements")
    return said or ["its files, within the same versions"]


def settings_digest(settings: StackSettings, supply: Supply) -> str:
    """Of the settings that choose a stack. A rollback holds for as long as this stays the same.

    Hosts store it, so the same settings must give the same digest in every later release.
    """
    own = supply.own_wheel and supply.own_wheel.build.files[0].sha256
    source = settings.build_source and settings.build_source.location
    parts = (
        *(settings.version, settings.cuda, settings.cudnn, settings.python, settings.cuda_source),
        *(settings.system_site_packages, supply.application.digest, own),
        *(settings.build, source, settings.build_options, settings.tensorrt),
        *(getattr(settings.c_api, "digest", settings.c_api), supply.application.ort),
    )
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def held_to(spec: Spec, settings: StackSettings, supply: Supply) -> tuple[StackSettings, Supply]:
    """Settings under which a stack that was rolled back stays as it is."""
    free = StackSettings()
    settings = replace(
        settings,
        version=free.version,
        cuda=free.cuda,
        cudnn=free.cudnn,
        python=free.python,
        cuda_source=None,
        cuda_home=None,
        upgrade=False,
        build=False,
        system_site_packages=spec.system_site_packages,
    )
    application = replace(supply.application, digest=spec.application, ort=free.version)
    own = spec.wheel if spec.wheel.source != "index" else None
    return settings, replace(
        supply, application=application, own_wheel=own, brought=None, locked=None, held=spec
    )
