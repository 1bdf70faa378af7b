"""Expands a pyproject.toml's dependency groups and extras, each of them only once."""

from packaging.dependency_groups import DependencyGroupResolver
from packaging.errors import ExceptionGroup
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .markers import with_markers
from .tables import Table, string_list, tool_table

_COMBINATIONS = 1000  # of an extra and the markers under which other extras name it


def extras_of(data: Table) -> dict[str, list[str]]:
    """Return the requirements of each extra of a parsed pyproject.toml."""
    return {
        canonicalize_name(name): string_list(lines, f"the extra {name}")
        for name, lines in data.get("project", {}).get("optional-dependencies", {}).items()
    }


def groups_of(data: Table) -> Table:
    """Return its dependency groups. uv's `dev-dependencies` count as the group `dev`."""
    groups: Table = {
        canonicalize_name(name): items for name, items in data.get("dependency-groups", {}).items()
    }
    old_style = tool_table(data, "uv").get("dev-dependencies")
    if old_style:
        groups["dev"] = [*groups.get("dev", []), *old_style]
    return groups


def group_lines(groups: Table, names: list[str]) -> list[str]:
    """List the requirements of these groups, and of the groups that they include."""
    resolver = DependencyGroupResolver(groups)
    lines: list[str] = []
    done: set[str] = set()

    def expand(name: str, within: tuple[str, ...]) -> None:
        if name in within:
            raise ValueError(f"the dependency group {name} includes itself")
        if name in done:
            return
        for item in resolver.lookup(name):
            if isinstance(item, Requirement):
                lines.append(str(item))
            else:
                expand(canonicalize_name(item.include_group), (*within, name))
        done.add(name)

    try:
        for name in names:
            expand(name, ())
    except ExceptionGroup as problems:
        raise ValueError(problems.exceptions[0]) from None
    return lines


def with_own_extras(
    project: str, lines: list[str], optional: dict[str, list[str]]
) -> list[Requirement]:
    """Parse requirements. One that names the project itself is replaced by its extras' lines."""
    # Each line, with the markers that it has collected on its way.
    markers: dict[str, frozenset[str]] = {line: _own_marker(line) for line in lines}
    queue = list(markers)
    expanded: set[tuple[str, frozenset[str]]] = set()
    found = []
    for line in queue:
        requirement = Requirement(line)
        if canonicalize_name(requirement.name) != canonicalize_name(project):
            found.append(requirement)
            continue
        for extra in map(canonicalize_name, sorted(requirement.extras)):
            if (extra, markers[line]) in expanded:
                continue
            expanded.add((extra, markers[line]))
            if len(expanded) > len(optional) + _COMBINATIONS:
                raise ValueError(f"its extras name each other in over {_COMBINATIONS} ways")
            for text in optional.get(extra, ()):
                inner = Requirement(text)
                marker = inner.marker
                inner.marker = None
                inner_line = with_markers(str(inner), *dict.fromkeys([marker, requirement.marker]))
                if inner_line not in markers:
                    markers[inner_line] = markers[line] | _own_marker(text)
                    queue.append(inner_line)
    return found


def _own_marker(line: str) -> frozenset[str]:
    marker = Requirement(line).marker
    return frozenset([str(marker)] if marker else [])
