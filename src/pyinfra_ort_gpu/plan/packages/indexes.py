"""Decides which package indexes uv searches, and in what order.

uv takes a package from the first index that has its name. So a private package is safe from a
public one of the same name only if its index is searched, and is searched first.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from pathlib import Path

import tomli_w
from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from ...support.local import local_path
from ...support.secrets import redact
from ..project.files import bad
from ..project.folders import with_folders
from ..project.indexes import is_public
from ..project.model import LOCKED_INDEX, Project
from ..project.tables import uv_settings

_INDEX_OPTION = re.compile(r"(?:-i|--(extra-)?index-url) (\S+)")
_FILE_NAME = re.compile(r"(.+?)-\d[^-]*(?:-.*\.whl|\.tar\.\w+|\.tgz|\.zip)")


@dataclass(frozen=True)
class Indexes:
    """Where uv is to look for packages."""

    first: tuple[str, ...] = ()  # each a URL, or NAME=URL
    main: str | None = None  # searched after those; None is uv's default
    folder: Path | None = None  # a folder of wheels, which takes the place of the main index
    links: tuple[str, ...] = ()  # as for --find-links
    no_index: bool = False

    def variables(self, scratch: Path) -> dict[str, str]:
        """Return the environment variables that give uv these indexes.

        Arguments would show their logins in the process list. A folder of wheels is turned into an
        index in `scratch`.
        """
        main = self.main
        links = list(self.links)
        if self.folder and self.no_index:
            links.append(self.folder.absolute().as_uri())
        elif self.folder:
            main = _folder_as_index(self.folder, scratch)
        variables = {
            "UV_INDEX": " ".join(self.first),
            "UV_DEFAULT_INDEX": main,
            "UV_FIND_LINKS": ",".join(link.replace(",", "%2C") for link in links),
        }
        return {name: value for name, value in variables.items() if value}


def indexes_for(index_url: str | None, lines: Iterable[str] = (), config: str = "") -> Indexes:
    """Put the application's indexes and `ort_index_url` in order, or refuse two main indexes.

    `lines` are in the format of a requirements file, and `config` is a pyproject.toml.

    >>> indexes = indexes_for("https://mirror.example", ["--extra-index-url https://own.example"])
    >>> indexes.first, indexes.main
    (('https://own.example',), 'https://mirror.example')
    """
    lines = list(lines)
    first = []
    mains = []
    in_config = False  # whether uv must read an index from `config`, since no variable can say it
    for entry in uv_settings(config).get("index", ()):
        name = entry.get("name", "")
        if entry.get("explicit"):
            in_config = True
        elif entry.get("default"):
            # A mirror may stand in for a lock's main index, since the lock has the files' hashes.
            if not name.startswith(LOCKED_INDEX):
                mains.append(entry)
        elif entry.keys() <= {"name", "url"}:
            first.append(f"{name}={entry['url']}" if name else entry["url"])
        else:
            in_config = True

    public = None
    for option in filter(None, map(_INDEX_OPTION.fullmatch, lines)):
        extra, url = option.groups()
        if not extra:
            mains.append({"url": url})
        elif is_public(url):
            public = url  # uv would search it before the private index that it is "extra" to
        else:
            first.append(url)

    main = _one_main([each for each in mains if not is_public(each["url"])], index_url)
    folder = local_path(index_url) if index_url else None
    if folder:
        main = None
    elif public:
        first += filter(None, [main])
        main = public
    links = _links(lines)
    no_index = "--no-index" in lines or bool(folder and not first and not in_config)
    return Indexes(tuple(dict.fromkeys(first)), main, folder, tuple(links), no_index)


def with_links_first(config: str, lines: tuple[str, ...]) -> str:
    """Return the pyproject.toml `config` with each --find-links of `lines` added as an index.

    Otherwise uv would prefer a higher version of the same name from any other index.
    """
    links = _links(lines)
    if not links or "--no-index" in lines:
        return config
    document = parse_toml(config)
    settings = document.setdefault("tool", {}).setdefault("uv", {"workspace": {}})
    settings.setdefault("index", []).extend({"url": url, "format": "flat"} for url in links)
    return tomli_w.dumps(document)


def check_searched(name: str, folder: Path, urls: Iterable[str]) -> None:
    """Refuse a project from git that names a private index which was not searched.

    `folder` is the checkout of the package `name`, and `urls` are the indexes that were searched.
    """
    if not (folder / "pyproject.toml").is_file():
        return
    project, lines = with_folders(Project(folder, ()), [(folder, ())])
    named = [index["url"] for index in project.settings.get("index", ())]
    named += [line.split()[1] for line in lines if line.startswith("-") and " " in line]
    searched = {redact(url).rstrip("/") for url in urls}
    for url in named:
        if (
            url.startswith("http")
            and not is_public(url)
            and redact(url).rstrip("/") not in searched
        ):
            raise bad(
                f"{name} takes packages from {url}, "
                "but the indexes of a project in git are not searched.",
                "Add that index to ort_requirements with --extra-index-url, or name a checkout.",
            )


def without_indexes(lines: Iterable[str]) -> tuple[str, ...]:
    """Return the lines without their index options, which `indexes_for` handles."""
    return tuple(line for line in lines if not _INDEX_OPTION.fullmatch(line))


def _links(lines: Iterable[str]) -> list[str]:
    return [line.split()[1] for line in lines if line.startswith(("-f ", "--find-links "))]


def _one_main(entries: list[dict[str, str]], index_url: str | None) -> str | None:
    """Return the main index. Two are refused, since either could be the private one."""
    urls = [*(entry["url"] for entry in entries), *filter(None, [index_url])]
    distinct = list(dict.fromkeys(redact(url).rstrip("/") for url in urls))
    if len(distinct) > 1:
        other = "ort_index_url is" if index_url and len(distinct) == 2 else "also"
        raise bad(
            f"ort_requirements has the main index {distinct[0]}, and {other} {distinct[1]}. "
            "A package that both have could come from the wrong one.",
            "Remove one of them, or make the private one an extra index, which is searched first: "
            "use --extra-index-url, or a [[tool.uv.index]] without `default = true`.",
        )
    if not entries:
        return index_url
    if entries[0].get("format") == "flat":  # only the settings file can say that
        return None
    url = max(urls, key=len)  # the one that has a login
    # uv finds a login in its variables by the index's name.
    return f"{entries[0]['name']}={url}" if "name" in entries[0] else url


def _folder_as_index(folder: Path, scratch: Path) -> str:
    """Write index pages for a folder's files into `scratch`, and return that index's URL.

    As --find-links, the files would compete with those of every other index.
    """
    for file in sorted(folder.absolute().iterdir()):
        match = _FILE_NAME.fullmatch(file.name)
        if match:
            page = scratch / canonicalize_name(match[1]) / "index.html"
            page.parent.mkdir(exist_ok=True)
            with page.open("a", encoding="utf-8") as stream:
                stream.write(f'<a href="{escape(file.as_uri())}">{escape(file.name)}</a>\n')
    return scratch.as_uri()
