"""Turns a project's `[tool.ort-gpu]` into host data, which any other host data outranks."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from ..local.project import LocalProject
from ..local.table import TOOL, settings_table
from ..model.findings import Finding, FindingError, error
from .model import HOST_SETTINGS, STACK_SETTINGS

_NAMES = [name.replace("_", "-") for name in (*STACK_SETTINGS, *HOST_SETTINGS)]
# These say what one run is to do. In a file they would apply to every later run too.
_OF_ONE_RUN = ("stack", "undo", "retry", "rollback-to")


@dataclass(frozen=True)
class ProjectData:
    """The settings of a project, by their keys in host data, such as `ort_cuda_source`."""

    folder: Path
    values: dict[str, object]

    @property
    def where(self) -> str:
        """The words that follow a setting's name in a message."""
        return f" in [tool.{TOOL}] of {self.folder / 'pyproject.toml'}"


def written_name(key: str) -> str:
    """Spell a setting as a pyproject.toml does.

    >>> written_name("ort_cuda_source")
    'cuda-source'
    """
    return key.removeprefix("ort_").replace("_", "-")


def read_project_data(folder: Path) -> ProjectData:
    """Read a project's settings. Raises FindingError for each key that is not a setting."""
    table = settings_table(folder)
    data = ProjectData(folder, {f"ort_{name.replace('-', '_')}": table[name] for name in table})
    wrong = [name for name in table if name not in _NAMES or name in _OF_ONE_RUN]
    if wrong:
        raise FindingError(*(_wrong_name(name, data.where) for name in wrong))
    return data


def local_data(project: LocalProject) -> ProjectData:
    """Return the settings of a project on this machine: its own, above defaults that suit it."""
    own = read_project_data(project.folder).values
    values: dict[str, object] = {"ort_require_gpu": False}
    dependencies = None if "ort_requirements" in own else project.dependency_file()
    if dependencies:
        values["ort_requirements"] = dependencies.name
    values |= own
    if "ort_check" in values:
        values["ort_check"] = _run_in(project.folder, values["ort_check"])
    return ProjectData(project.folder, values)


def host_wide_errors(data: ProjectData, overruled: Collection[str]) -> list[Finding]:
    """Refuse settings for a whole host, which in a fleet are not the project's to choose."""
    return [
        error(
            "bad-setting",
            f"{written_name(key)}{data.where} applies to a whole host, "
            "and in a fleet a project may set only its stack's own settings.",
            f"Remove it there, or overrule it with {key} in the host data. None means its default.",
        )
        for key in data.values
        if key.removeprefix("ort_") in HOST_SETTINGS and key not in overruled
    ]


def _run_in(folder: Path, check: object) -> object:
    """Make a check run in the project's folder, without leaving bytecode there."""
    if isinstance(check, dict) and "command" in check:
        return check | {"command": _run_in(folder, check["command"])}
    if not isinstance(check, str) or not check.strip():
        return check  # the setting's reader refuses it
    return f"cd {shlex.quote(str(folder))} || exit; export PYTHONDONTWRITEBYTECODE=1; {check}"


def _wrong_name(name: str, where: str) -> Finding:
    meant = written_name(name.lower().removeprefix("ort-"))
    if meant in _OF_ONE_RUN:
        message = f"{name}{where} is an option of one run, and not a setting of a project."
        return error("bad-setting", message, "Remove it, and give it on the command line.")
    close = get_close_matches(meant, [n for n in _NAMES if n not in _OF_ONE_RUN], 1, 0.7)
    if meant == "stacks":
        remedy = "A project has one stack. For several, set ort_stacks in an inventory."
    elif close:
        remedy = f"Did you mean {close[0]}?"
    else:
        remedy = "Remove it. A setting is written here without ort_, and with hyphens."
    return error("bad-setting", f"{name}{where} is not a setting.", remedy)
