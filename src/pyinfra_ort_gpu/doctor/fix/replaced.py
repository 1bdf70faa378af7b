"""The packages that a temporary fix replaced, which the environment keeps in a file.

Once they are gone, nothing else tells the next `--fix` that conda, say, will put them back.
"""

import json
from collections.abc import Iterable

from packaging.version import Version

from ..environment.model import Distribution, Environment


def to_text(packages: Iterable[Distribution]) -> str:
    """Return the content of the file `protocol.REPLACED`."""
    rows = [
        {"name": each.name, "version": str(each.version), "installer": each.record["installer"]}
        for each in packages
        if not each.is_alias
    ]
    return json.dumps(rows, indent=1) + "\n"


def still_replaced(environment: Environment) -> list[Distribution]:
    """List the packages in the file that their installer has not put back. Damage lists none."""
    try:
        rows = json.loads(environment.record["replaced"])
        packages = [_package(environment, row) for row in rows]
    except (ValueError, TypeError, KeyError):
        return []
    return [each for each in packages if not _is_back(each, environment)]


def _package(environment: Environment, row: dict[str, str]) -> Distribution:
    return Distribution(
        {
            "name": str(row["name"]),
            "version": str(Version(row["version"])),
            "installer": str(row["installer"]),
            "site": environment.record["site"],
            "folder": "",
            "requires": [],
            "files": {},
            "missing": [],
            "corrupt": [],
            "code": None,
            "own_ort": [],
        },
        environment.markers,
    )


def _is_back(old: Distribution, environment: Environment) -> bool:
    """Say whether its installer has since installed it, or another build of ONNX Runtime."""
    for each in environment.distributions:
        takes_its_place = each.name == old.name or (each.is_ort and old.is_ort)
        if takes_its_place and _tool(each) == _tool(old):
            return True
    return False


def _tool(package: Distribution) -> str:
    return package.record["installer"].partition(" ")[0]  # Poetry adds its version
