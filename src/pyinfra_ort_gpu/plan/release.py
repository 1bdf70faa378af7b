"""Names the release that a new generation holds, from the project's folder on the controller."""

from pathlib import Path

from packaging.utils import canonicalize_name

from ..local.folder import project_folder
from ..model.release import Release
from ..support.once import once
from .choose.model import StackPlan
from .git import git_output
from .project.files import pyproject_of


def release_of(plan: StackPlan) -> Release | None:
    """Return the name for a planned generation, or None if its settings give nothing to name."""
    manifest = plan.installed.manifest if plan.installed else None
    if manifest and (plan.held or plan.action == "repair"):  # the same release is made again
        return manifest.release
    requirements = plan.settings.requirements
    folder = project_folder(requirements, plan.settings.requirements_folder)
    project, version = _project(plan, folder) if folder else ("", "")
    if not folder and isinstance(requirements, Path):
        folder = requirements.parent
    commit, modified = _commit(folder) if folder else ("", False)
    return Release(project, version, commit, modified) if project or commit else None


def _project(plan: StackPlan, folder: Path) -> tuple[str, str]:
    """Return the project's name and version. Its wheel knows a version that is dynamic."""
    data = pyproject_of(folder)
    table = data.get("project") or data.get("tool", {}).get("poetry", {})
    name = str(table.get("name", ""))
    built = plan.application.own_files
    for file in built:
        if file.name == canonicalize_name(name) or (not name and len(built) == 1):
            return file.name, file.version
    return name, str(table.get("version", ""))


@once
def _commit(folder: Path) -> tuple[str, bool]:
    """Return the commit that a folder is at, and whether it differs from that, if git tracks it."""
    if not git_output(folder, "ls-files", "."):  # it may only lie within some other repository
        return "", False
    commit = git_output(folder, "rev-parse", "--verify", "HEAD")
    return commit, bool(commit and git_output(folder, "status", "--porcelain", "."))
