"""The one finding that concerns a fleet rather than a host."""

from collections.abc import Mapping

from ..model.findings import Finding, warning
from ..support.wording import some


def fleet_skew(releases: Mapping[str, Mapping[str, object]]) -> list[Finding]:
    """Warn of stacks whose release differs between hosts. `releases` is by host, then by stack."""
    hosts: dict[str, dict[str, list[str]]] = {}
    for host, stacks in releases.items():
        for name, release in stacks.items():
            hosts.setdefault(name, {}).setdefault(str(release), []).append(host)
    return [
        warning(
            "fleet-skew",
            f"Stack {name} has different releases across the fleet: "
            + "; ".join(f"{release} on {some(where, 3)}" for release, where in found.items())
            + ".",
            "If they must be the same, pin ort_version to one that fits every host.",
        )
        for name, found in hosts.items()
        if len(found) > 1
    ]
