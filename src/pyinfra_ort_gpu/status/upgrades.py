"""The newest release that a stack could have, and why it cannot have a still newer one."""

from dataclasses import replace

from packaging.version import Version

from ..model.host import Host
from ..plan.choose.model import ResolverInputs, StackPlan, StackRequest
from ..plan.choose.rank import choose
from ..plan.choose.reasons import why_others_lost
from ..support.versions import Wanted
from .model import Upgrade


def find_upgrade(
    host: Host, plan: StackPlan, inputs: ResolverInputs, installed: Version
) -> Upgrade:
    """Find what `ort_upgrade` would install, and what blocks the releases beyond it."""
    request = StackRequest(host, plan.settings, inputs, plan.target, inputs.locked)
    choice = choose(request)
    spec = choice.best.spec if choice.best else None
    if spec and spec.wheel.build.version <= installed:
        spec = None
    reachable = spec.wheel.build.version if spec else installed

    blockers = []
    pins = _pins(request)
    if pins:
        choice = choose(_unpinned(request))
        newest = choice.best and choice.best.spec.wheel.build.version
        if newest and newest > reachable:
            blockers.append(f"{newest} fits, but is ruled out by {' and '.join(pins)}.")
    newer = tuple(lost for lost in choice.lost if lost[0].build.version > reachable)
    blockers += why_others_lost(replace(choice, lost=newer))
    unread = {
        "ort_requirements": inputs.application.lines,
        "ort_index_url": plan.settings.index_url,
    }
    doubts = [name for name, given in unread.items() if given]
    if spec and doubts:
        blockers.append(
            f"{' and '.join(doubts)} may hold it back from {reachable}. "
            "To find out, run ort-gpu plan with --data ort_upgrade=true."
        )
    return Upgrade(spec, tuple(blockers))


def _pins(request: StackRequest) -> list[str]:
    """List the settings that hide releases from the resolver, which gives no reason for those."""
    settings, inputs = request.settings, request.inputs
    pins = {
        f"ort_version={settings.version}": settings.version,
        f"onnxruntime{inputs.application.ort} in ort_requirements": inputs.application.ort,
        "ort_wheel": inputs.own_wheel,
        "the lock file": inputs.locked,
    }
    return [name for name, given in pins.items() if given]


def _unpinned(request: StackRequest) -> StackRequest:
    """Return the request without anything that pins the release of ONNX Runtime."""
    application = replace(request.inputs.application, ort=Wanted())
    return replace(
        request,
        settings=replace(request.settings, version=Wanted()),
        inputs=replace(request.inputs, application=application, own_wheel=None, locked=None),
        kept=None,
    )
