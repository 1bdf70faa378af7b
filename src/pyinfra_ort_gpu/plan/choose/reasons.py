"""Writes the sentences that explain why a stack was chosen, or why none fits."""

from dataclasses import replace

from packaging.version import Version

from ...catalog.cuda import defects
from ...catalog.feeds import feed_wheels
from ...catalog.nvidia_wheels import why_cudnn_fails
from ...model.findings import Finding, error
from ...support.versions import Wanted
from .model import Application, Blocker, Fit, StackRequest
from .rank import Choice, Rejected, choose, choose_build

_SINGULAR = {"need": "needs", "lack": "lacks", "have": "has"}
# A release that the settings rule out is furthest from fitting, then one that no upgrade can help.
_DISTANCE = {"no-wheel": 100, "no-kernel-image": 10}


def why_others_lost(choice: Choice) -> list[str]:
    """Write one sentence for each blocker, with the releases that it stops."""
    unbuilt = _sentences(_nearest_builds(choice.unbuilt))
    return [*_sentences(choice.lost), *(f"From source, {sentence}" for sentence in unbuilt)]


def _nearest_builds(unbuilt: Rejected) -> Rejected:
    """Leave out a build that has all the blockers of another of the same release, and more.

    A release that can be built for CUDA 12 does not need the driver that CUDA 13 needs.
    """
    by_release: dict[Version, list[set[Blocker]]] = {}
    for wheel, blockers in unbuilt:
        by_release.setdefault(wheel.build.version, []).append(set(blockers))
    return tuple(
        (wheel, blockers)
        for wheel, blockers in unbuilt
        if not any(other < set(blockers) for other in by_release[wheel.build.version])
    )


def _sentences(lost: Rejected) -> list[str]:
    stopped: dict[Blocker, list[Version]] = {}
    for wheel, blockers in lost:
        for blocker in blockers:
            stopped.setdefault(blocker, []).append(wheel.build.version)
    everything = sorted({wheel.build.version for wheel, _ in lost})
    return [_sentence(sorted(set(v)), everything, blocker) for blocker, v in stopped.items()]


def _sentence(versions: list[Version], everything: list[Version], blocker: Blocker) -> str:
    """Say what blocks these versions, as a range if they are consecutive among `everything`."""
    first = versions[0]
    last = versions[-1]
    if first == last:
        return f"{first} {clause(blocker)}."
    if versions != [version for version in everything if first <= version <= last]:
        subject = ", ".join(map(str, versions))
    else:
        whole_minor = not any(v < first and v.release[:2] == first.release[:2] for v in everything)
        start = f"{first.major}.{first.minor}" if whole_minor and first.micro < 2 else first
        subject = f"{start} {'and later' if last == everything[-1] else f'to {last}'}"
    return f"{subject} {clause(blocker, plural=True)}."


def clause(blocker: Blocker, plural: bool = False) -> str:
    """Word a blocker as the rest of a sentence that starts with a release.

    >>> clause(Blocker("driver-too-old", "need", "driver 580", found="the host has 570"))
    'needs driver 580 (the host has 570)'
    """
    verb = blocker.verb if plural else _SINGULAR[blocker.verb]
    return f"{verb} {blocker.what}" + (f" ({blocker.found})" if blocker.found else "")


def why_this(request: StackRequest, fit: Fit) -> list[str]:
    """List the sentences that explain where the chosen stack's parts come from."""
    spec = fit.spec
    build = fit.spec.wheel.build
    reasons = list(fit.notes)
    recipe = spec.wheel.recipe
    if recipe:
        targets = ", ".join(f"sm_{name}" for name in recipe.architectures)
        how = "was" if spec.wheel.measured else "will be"
        reasons.append(f"It {how} built from source for {targets}, with CUDA {recipe.cuda}.")
    elif spec.wheel.feed:
        reasons.append(f"Its CUDA {build.cuda.major} build is on the feed {spec.wheel.feed}.")
    no_repository = request.host.root and not (request.platform and request.platform.repository)
    if no_repository and spec.cuda.source == "wheels" and not request.settings.cuda_source:
        reasons.append(f"CUDA comes from wheels: no repository is known for {request.host.os}.")
    if fit.kernels == "jit":
        reasons.append("The driver compiles its kernels on first use, which takes minutes.")
    if spec.python.standalone:
        reasons.append(
            f"Python {spec.python.version} is a standalone one: the host has none that fits."
        )
    elif (
        spec.python.path not in {python.path for python in request.host.pythons}
        and not request.kept
    ):
        reasons.append(f"Python {spec.python.version} comes from the distribution's packages.")
    further = ", ".join(spec.cuda.libraries)
    if further:
        reasons.append(f"The application also uses {further}.")
    required = request.inputs.packages.nvidia_wheels
    if required:
        reasons.append(f"CUDA and cuDNN are the ones that {required.by} depends on.")
    elif spec.cudnn.folder:
        reasons.append(f"cuDNN is the host's, in {spec.cudnn.folder}.")
    else:
        newest = max((release.version for release in request.inputs.catalog.cudnn), default=None)
        if newest and newest.major == build.cudnn_major:
            why_older = why_cudnn_fails(newest, request.target.capabilities)
            if why_older:
                reasons.append(f"{why_older}.")
    reasons += [f"It gets {d.constraint}: {d.reason}." for d in defects(build) if d.constraint]
    return reasons


def refusal(request: StackRequest, choice: Choice) -> list[Finding]:
    """Return the errors for a host that no wheel fits: the closest miss, and what would work."""
    findings = []
    lost = choice.unbuilt or choice.lost
    if lost:
        # Of equally near releases, one for the application's CUDA gives the most useful message.
        required = request.inputs.packages.nvidia_wheels
        alike = [
            entry for entry in lost if required and entry[0].build.cuda.major == required.major
        ]
        wheel, blockers = min(
            [*alike, *lost],
            key=lambda entry: sum(_DISTANCE.get(b.code, 1) + 5 * b.by_package for b in entry[1]),
        )
        findings = [
            error(blocker.code, f"ORT {wheel.build.version} {clause(blocker)}.", blocker.remedy)
            for blocker in blockers
            if blocker.code != "no-wheel"
        ]
        if all(each.code == "cuda-unavailable" and not each.by_package for each in blockers):
            # The wheel fits; only its libraries are unavailable.
            return [replace(each, remedy=each.remedy + _on_a_feed(request)) for each in findings]
    details = why_others_lost(choice) or [_nothing_allowed(request)]
    source = request.settings.build_source
    if request.settings.build and source and source.version and not choice.unbuilt:
        details.append(f"ort_build_source is release {source.version}, which the pins rule out.")
    details += dict.fromkeys(
        f"The feed {wheel.feed}, or its mirror, lists no file of {wheel.build.version} that fits."
        for wheel in request.inputs.lookups.missing_wheels
        if wheel.feed
    )
    message = "\n".join(["No onnxruntime-gpu wheel fits this host and these settings.", *details])
    return [*findings, error("no-wheel", message, _remedies(request) + _on_a_feed(request))]


def _on_a_feed(request: StackRequest) -> str:
    """Suggest the settings with which one of Microsoft's feeds has a wheel that fits, if any."""
    settings = request.settings
    inputs = request.inputs
    builds = (wheel.build for wheel in feed_wheels(request.host.arch))
    kinds = {(build.cuda.major, build.cudnn_major) for build in builds}
    if not inputs.packages.nvidia_wheels and not inputs.packages.gpu_packages:
        return ""
    for cuda, cudnn in sorted(kinds, reverse=True):
        pinned = replace(settings, cuda=Wanted(str(cuda)), cudnn=Wanted(str(cudnn)), build=False)
        best = choose(replace(request, settings=pinned)).best
        if best and best.spec.wheel.feed:
            return f"\nWith ort_cuda={cuda} and ort_cudnn={cudnn}, a feed has this: {best.spec}."
    return ""


def pin_text(application: Application) -> str:
    """Name what the application requires of the GPU package, and where that is written."""
    lines = (each for each in application.ort_requirements if each.is_gpu and not each.locked)
    return " with ".join(str(each) for each in lines if each.wanted)


def _nothing_allowed(request: StackRequest) -> str:
    """Say which pins left no release to try."""
    pins = [f"ort_version={request.settings.version}"] if request.settings.version else []
    application = request.inputs.application
    if application.required_ort:  # any other pin would have given way
        pins.append(pin_text(application))
    newest = request.inputs.packages.newest_ort
    if newest:
        pins.append(f"onnxruntime-gpu<={newest}, which a requirement needs")
    own = request.inputs.own_wheel
    if own:
        return (
            f"ort_wheel is release {own.build.version}, which conflicts with {' and '.join(pins)}."
        )
    where = f"JetPack {request.jetpack.version}" if request.jetpack else request.host.arch
    index = " in ort_index_url" if request.settings.index_url else ""
    if not pins:
        return f"No release for {where}{index} is known."
    return f"No release for {where}{index} matches {' and '.join(pins)}."


def _remedies(request: StackRequest) -> str:
    """Say what would give a stack: removing pins, or building from source."""
    settings = request.settings
    if settings.build or request.inputs.own_wheel:
        return _pins_to_remove(request)
    built = choose_build(replace(request, settings=replace(settings, build=True))).best
    offer = f"With ort_build=true, this is built from source: {built.spec}." if built else ""
    return (
        f"{_pins_to_remove(request)}\n{offer or 'ort_build=true builds one, where the host can.'}"
    )


def _pins_to_remove(request: StackRequest) -> str:
    """Name a setting without which a wheel fits, trying each pin alone and then all together."""
    pinned = request.settings.shaping("pin")
    attempts = [[pin] for pin in pinned]
    if len(pinned) > 1:
        attempts.append(list(pinned))
    for pins in attempts:
        best = choose(replace(request, settings=request.settings.without(*pins))).best
        if best:
            return f"Without {' and '.join(f'ort_{pin}' for pin in pins)}, this fits: {best.spec}."
    return "Remove the causes above, or give a wheel that fits in ort_wheel."
