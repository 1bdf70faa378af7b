"""What can be had for a stack, as far as that is known without any download."""

from ..model.host import Host
from ..plan.choose.model import ResolverInputs, StackPlan
from ..plan.host import local_supply
from ..plan.locks.lockfiles import LockFile
from ..settings import StackSettings


def offline_supply(
    host: Host, settings: StackSettings, locks: list[LockFile]
) -> ResolverInputs | None:
    """Gather a inputs, or return None if `ort_wheel` would have to be downloaded for that."""
    if settings.wheel and settings.wheel.lower().startswith(("http://", "https://")):
        installed = host.prefix.stack(settings.name)
        specs = [installed.manifest.spec] if installed and installed.manifest else []
        known = {s.wheel.build.files[0].sha256 for s in (*specs, *(lock.spec for lock in locks))}
        if settings.wheel.partition("#sha256=")[2].lower() not in known:
            return None
    return local_supply(host, settings, locks)


def needs_index(plan: StackPlan, inputs: ResolverInputs) -> bool:
    """Whether a refusal rests on a release that the catalogue lacks and a deploy would look up."""
    wanted = plan.settings.version or inputs.application.ort
    if plan.action != "refuse" or plan.settled or inputs.own_wheel or not wanted.named:
        return False
    return not any(wanted.allows(build.version) for build in inputs.catalog.ort)
