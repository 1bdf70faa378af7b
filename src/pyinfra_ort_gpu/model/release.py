"""The name of a release: the version and the git commit of the project in a generation."""

from dataclasses import asdict, dataclass

from .records import Json


@dataclass(frozen=True)
class Release:
    """What a generation was deployed from. A part that is not known is empty.

    >>> print(Release("myapp", "1.0.0", "3f2a9c1d0e", modified=True))
    myapp 1.0.0 (3f2a9c1, modified)
    >>> print(Release(commit="3f2a9c1d0e"))
    commit 3f2a9c1
    """

    project: str = ""
    version: str = ""
    commit: str = ""
    modified: bool = False  # the project's folder had changes that were not committed

    def __str__(self) -> str:
        name = f"{self.project} {self.version}".strip()
        if not self.commit:
            return name
        commit = self.commit[:7] + (", modified" if self.modified else "")
        return f"{name} ({commit})" if name else f"commit {commit}"

    def to_json(self) -> Json:
        """Return the release as manifests, histories and reports have it."""
        return asdict(self)

    @classmethod
    def from_json(cls, record: object) -> "Release | None":
        """Read what `to_json` wrote. Generations of release 0.1 have no name."""
        if not isinstance(record, dict):
            return None
        project, version, commit = (
            str(record.get(k, "")) for k in ("project", "version", "commit")
        )
        return cls(project, version, commit, bool(record.get("modified")))
