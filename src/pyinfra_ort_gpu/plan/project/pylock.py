"""Turns a pylock.toml into pinned requirements. The other kinds of lock become one first."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from ...support.text import redact
from .files import toml_of
from .indexes import is_public
from .markers import partly_evaluated, with_markers
from .model import LOCKED_INDEX, ORT_NAMES, Project
from .pyproject import build_settings
from .tables import Table, required_python
from .variables import expanded


def load_pylock(path: Path) -> tuple[Table, set[str]]:
    """Parse a pylock.toml, and return it with the names of its extras and groups."""
    lock = toml_of(path)
    if not str(lock["lock-version"]).startswith("1."):
        raise ValueError(f"its lock-version is {lock['lock-version']}, and only 1 is known")
    keys = ("extras", "dependency-groups", "default-groups")
    return lock, {canonicalize_name(name) for key in keys for name in lock.get(key, ())}


def pinned(
    path: Path, lock: Table, extras: Collection[str], own: Collection[Table] = ()
) -> Project:
    """Pin each package of a parsed pylock.toml to its version, its hashes and its index.

    `path` is the file that it came from, and `own` are the indexes that its project names.
    """
    folder = path.parent
    packages = lock.get("packages", [])
    chosen = frozenset([*extras, *map(canonicalize_name, lock.get("default-groups", ()))])
    choice = {"extras": chosen, "dependency_groups": chosen}
    indexes = _indexes(packages, own)

    lines, indexed = [], []
    sources: dict[str, list[Table]] = {}
    for package in packages:
        name = package["name"]
        marker = partly_evaluated(
            package.get("marker", ""),
            "extras|dependency_groups",
            lambda comparison: Marker(comparison).evaluate(choice, "lock_file"),
        )
        files = [*package.get("wheels", ()), *filter(None, map(package.get, ("sdist", "archive")))]
        url = None if name in ORT_NAMES and "version" in package else _url(folder, package)
        if url:
            line = with_markers(f"{name} @ {url}", marker)
        else:
            line = with_markers(f"{name}=={package['version']}", marker)
            near = {(folder / file["path"]).parent for file in files if "path" in file}
            lines += [f"--find-links {each.resolve().as_uri()}" for each in near if each.is_dir()]
            index = indexes.get(package.get("index"), {})
            if index.get("explicit") and name not in ORT_NAMES:
                source = {"index": index["name"]} | ({"marker": marker} if marker else {})
                sources.setdefault(name, []).append(source)
                indexed.append(line)
        lines.append(line + "".join(map(_hash_option, files)))

    settings = build_settings(folder)
    if indexes:
        settings |= {"index": list(indexes.values()), "sources": sources}
    return Project(
        folder,
        tuple(dict.fromkeys(lines)),
        path,
        python=required_python(lock),
        settings=settings,
        indexed=tuple(indexed),
        from_lock=True,
        sources_locked=True,
        locked_wheels=frozenset(
            (package["name"], package.get("version", ""), wheel["url"])
            for package in packages
            for wheel in package.get("wheels", ())
            if wheel.get("url", "").endswith(".whl")
        ),
    )


def _indexes(packages: list[Table], own: Collection[Table]) -> dict[str, Table]:
    """Return an entry of uv's `index` setting for each index URL that a lock names.

    The index that most packages came from is the default one, for which a mirror may stand in.
    It must also have ONNX Runtime, so it is neither one that the project adds to the default, nor
    a framework's own, which has local versions such as "2.8.0+cu128".
    """
    counts = Counter(each["index"] for each in packages if "://" in each.get("index", ""))
    vendors = {each.get("index") for each in packages if "+" in each.get("version", "")}
    entries = {}
    has_default = False
    for number, (url, _) in enumerate(counts.most_common()):
        entry: Table = {"name": f"{LOCKED_INDEX}{number}", "url": url}
        declared = next((each for each in own if _same_index(each["url"], url)), {})
        is_added = declared and not declared.get("default") and not is_public(url)
        # The project's own entry may hold a login, or the name by which uv finds one.
        kept = ("url", "format", "name") if is_added else ("url", "format")
        entry |= {key: declared[key] for key in kept if key in declared}
        if has_default or is_added or url in vendors:
            entries[url] = entry | {"explicit": True}
        else:
            entries[url] = entry | {"default": True}
            has_default = True
    return entries


def _same_index(declared: str, locked: str) -> bool:
    def bare(url: str) -> str:
        scheme, _, rest = redact(url).partition("://")
        return f"{scheme}://{rest.rpartition('@')[2]}".rstrip("/")

    return bare(expanded(declared)) == bare(locked)


def project_pins(declared: Project, path: Path, lock: Table, extras: Collection[str]) -> Project:
    """Return the pins of a project's lock. `declared` is the project without the lock."""
    own = list(declared.settings.get("index", ()))
    for line in declared.lines:
        option, _, url = line.partition(" ")
        kinds = {"--extra-index-url": {}, "--find-links": {"format": "flat"}}
        if option in kinds:
            own.append({"url": url, **kinds[option]})
        elif option == "--index-url":
            own.append({"url": url, "default": True})

    # The project's own package is added apart from the lock, whether or not that lists it.
    itself = declared.folder.resolve().as_uri()
    others = [each for each in lock.get("packages", ()) if _url(path.parent, each) != itself]
    project = pinned(path, lock | {"packages": others}, extras, own)
    logins = tuple(each | {"explicit": True, "default": False} for each in own if "name" in each)
    return replace(project, logins=logins)


def _hash_option(file: Table) -> str:
    hashes = file.get("hashes", {})
    algorithm = "sha256" if "sha256" in hashes else max(hashes, default=None)
    return f" --hash={algorithm}:{hashes[algorithm]}" if algorithm else ""


def _url(folder: Path, package: Table) -> str | None:
    """Return the URL of a package that no index has, or None for one that an index has."""
    source = package.get("vcs") or package.get("directory") or package.get("archive")
    if not source:
        return None
    url = str(source.get("url") or (folder / source["path"]).resolve().as_uri())
    if "vcs" in package:
        url = f"{source['type']}+{url}@{source['commit-id']}"
    inside = source.get("subdirectory")
    if inside:
        url += f"/{inside}" if "directory" in package else f"#subdirectory={inside}"
    return url
