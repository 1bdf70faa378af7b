"""The best of the wheels that fit."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..catalog.jetpack import jetson_wheels
from ..stack import Wheel
from .fit import fit_wheel, same_release
from .model import Blocker, Fit, Request
from .pythons import python_options


@dataclass(frozen=True)
class Choice:
    best: Fit | None
    lost: tuple[tuple[Wheel, tuple[Blocker, ...]], ...]  # those tried before it, newest first


def choose(request: Request) -> Choice:
    """A standalone Python is tried only when nothing fits without one."""
    wheels = candidates(request)
    choice = _choose(request, wheels, standalone=False)
    return choice if choice.best else _choose(request, wheels, standalone=True)


def candidates(request: Request) -> list[Wheel]:
    """The wheels that the settings allow, newest first."""
    supply, jetpack = request.supply, request.jetpack
    if supply.own_wheel:
        wheels = [supply.own_wheel]
    else:
        wheels = list(jetson_wheels(jetpack)) if jetpack else []
        if not jetpack or jetpack.sbsa:
            wheels += [Wheel(b) for b in supply.catalog.ort if b.arch == request.host.arch]
        inspected = {wheel.origin: wheel for wheel in supply.inspected}
        wheels = [w if w.measured else inspected.get(w.origin, w) for w in wheels]
    wheels.sort(key=lambda wheel: wheel.build.version, reverse=True)
    return [wheel for wheel in wheels if allowed(request, wheel)]


def allowed(request: Request, wheel: Wheel) -> bool:
    version = wheel.build.version
    return request.settings.version.allows(version) and request.supply.application.ort.allows(
        version
    )


def _choose(request: Request, wheels: list[Wheel], standalone: bool) -> Choice:
    pythons = python_options(request, standalone)
    for wheel in _installed_release(request, wheels):
        if isinstance(fit := fit_wheel(request, wheel, pythons), Fit):
            return Choice(fit, ())

    fits: list[Fit] = []
    lost = []
    for wheel in wheels:
        native = [fit for fit in fits if fit.kernels == "native"]
        if native and wheel.build.version < native[0].spec.wheel.build.version:
            break
        if isinstance(fit := fit_wheel(request, wheel, pythons), Fit):
            fits.append(fit)
        else:
            lost.append((wheel, tuple(fit)))
    if not fits:
        return Choice(None, tuple(lost))

    best = max(
        fits,
        key=lambda fit: (
            fit.kernels == "native",
            fit.spec.wheel.build.version,
            -pythons.index(fit.spec.python),
        ),
    )
    slow = (Blocker("no-kernel-image", "lack", "native code for this GPU"),)
    lost += [(fit.spec.wheel, slow) for fit in fits]
    newer = [entry for entry in lost if entry[0].build.version > best.spec.wheel.build.version]
    return Choice(best, tuple(sorted(newer, key=lambda e: e[0].build.version, reverse=True)))


def _installed_release(request: Request, wheels: list[Wheel]) -> list[Wheel]:
    """The installed file, which the catalogue need not know; then its twins for other Pythons."""
    if not request.kept or not allowed(request, kept := request.kept.wheel):
        return []
    if own := request.supply.own_wheel:
        same_file = own.build.files[0].sha256 == kept.build.files[0].sha256
        return [replace(own, origin=kept.origin)] if same_file else []
    if kept.source == "url" and not kept.origin:
        return []  # `ort_wheel` has been removed
    return [kept, *(wheel for wheel in wheels if same_release(wheel, kept))]
