"""What uv is asked to resolve, and for which kind of host."""

from dataclasses import dataclass

from packaging.tags import Tag
from packaging.version import Version

from ...catalog.logins import with_any_login
from .hashes import Hashes
from .indexes import Indexes, indexes_for
from .pylock import tag_ranks


@dataclass(frozen=True)
class HostKind:
    """The traits of a host that decide which files it can install."""

    python: Version
    arch: str
    glibc: Version

    @property
    def tag_ranks(self) -> dict[Tag, int]:
        return tag_ranks(self.python, self.arch, self.glibc)


@dataclass(frozen=True)
class PackageQuery:
    """Everything that decides which packages uv chooses. Equal queries are resolved once."""

    kind: HostKind
    index: str | None  # `ort_index_url`
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()  # names to leave out even if a package requires them
    preferred: tuple[tuple[str, str], ...] = ()  # names and versions to keep, where possible
    sources: bool = False  # whether source packages may be used
    binary: tuple[str, ...] = ()  # names that must come as wheels even so
    config: str = ""  # the application's settings for uv, as a pyproject.toml
    hashes: Hashes = ()
    require_hashes: bool = False  # whether every package but ONNX Runtime must be among `hashes`
    from_lock: bool = False  # whether another tool has already chosen the versions
    sources_locked: bool = False  # whether it has also chosen where every package comes from
    dependencies: bool = True  # whether to add what the requirements depend on
    locked_wheels: frozenset[tuple[str, str, str]] = frozenset()  # name, version and URL
    extends: "PackageQuery | None" = None  # a query to which this one only adds lines

    @property
    def indexes(self) -> Indexes:
        return indexes_for(self.index, (*self.requirements, *self.constraints), self.config)

    @property
    def urls(self) -> list[str]:
        """Every URL that the query mentions, with its login and without its fragment."""
        texts = [self.index or "", *self.requirements, *self.constraints]
        words = " ".join([*texts, self.config.replace('"', " ")]).split()
        return [word.partition("#")[0] for word in words if "://" in word]

    def with_login(self, url: str) -> str:
        """Return a URL with the login that the query or uv has for its server."""
        return with_any_login(url, self.urls, self.config)
