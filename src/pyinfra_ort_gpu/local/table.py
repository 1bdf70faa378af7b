"""Reads `[tool.ort-gpu]`, the settings in a project's pyproject.toml."""

from pathlib import Path
from typing import Any

from ..catalog.tables import parse_toml
from ..model.findings import FindingError, error
from ..support.limits import TOO_DEEP
from ..support.text import read_text

TOOL = "ort-gpu"


def read_pyproject(folder: Path) -> dict[str, Any]:
    """Parse a folder's pyproject.toml. The result is empty if there is none."""
    path = folder / "pyproject.toml"
    try:
        return parse_toml(read_text(path)) if path.is_file() else {}
    except OSError as problem:
        raise _mistake(f"Cannot read {path}: {problem.strerror}.", "Correct that.") from None
    except ValueError as problem:
        raise _mistake(f"{path} is not valid TOML: {problem}.", "Correct it.") from None
    except RecursionError:
        raise _mistake(f"{path} is {TOO_DEEP}.", "Correct it.") from None


def settings_table(folder: Path) -> dict[str, Any]:
    """Return `[tool.ort-gpu]` of a folder's pyproject.toml, with its keys as they are written."""
    path = folder / "pyproject.toml"
    data = read_pyproject(folder)
    tools = data.get("tool", {})
    table = tools.get(TOOL, {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        remedy = f"Write [tool.{TOOL}] on a line of its own, and the settings below it."
        raise _mistake(f"tool.{TOOL} in {path} is not a table.", remedy)
    misspelt = [f"tool.{name}" for name in tools if name != TOOL and _means_this_tool(name)]
    misspelt += [name for name in data if _means_this_tool(name)]
    if misspelt:
        message = f"{path} has [{misspelt[0]}], which is not read."
        raise _mistake(message, f"Call that table [tool.{TOOL}].")
    return table


def _means_this_tool(name: str) -> bool:
    letters = name.lower().replace("-", "").replace("_", "")
    return letters in ("ortgpu", "pyinfraortgpu")


def _mistake(message: str, remedy: str) -> FindingError:
    return FindingError(error("bad-setting", message, remedy))
