"""Signed apt and rpm repositories on a lab server."""

import gzip
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab.cache import link_or_copy, tool
from lab.keys import Key
from lab.machine import Machine
from lab.packages import Package, Target
from lab.server import FileServer


class Repository:
    """The repository at `<base_url>/<path>`. An apt one is flat unless it has a `suite`.

    `fingerprint` is that of the rightful `key`. `signer` signs in its place, if given.
    """

    def __init__(
        self,
        server: FileServer,
        path: str,
        target: Target,
        *,
        key: Key | None = None,
        signer: Key | None = None,
        suite: str | None = None,
        origin: str = "Lab",
        label: str = "Lab",
    ):
        self.server = server
        self.target = target
        self.base_url = server.url
        self.url = f"{server.url}/{path}"
        self.folder = server.folder / path
        self.folder.mkdir(parents=True, exist_ok=True)
        self.name = re.sub(r"\W+", "-", path)
        self.key = key or Key("vendor")
        self.signer = signer or self.key
        self.fingerprint = self.key.fingerprint
        self.suite = suite
        self.packages: list[Package] = []
        self._release = {"Origin": origin, "Label": label}

    def publish(self, *packages: Package, signed: bool = True) -> None:
        """Add packages beside those already there; one of the same version is replaced.

        Without `signed`, these rpms have no signature; apt signs only the index, so that has none.
        """

        def build(package: Package) -> Path:
            file = package.build(self.target)
            return self.signer.signed_rpm(file) if signed and file.suffix == ".rpm" else file

        pool = self.folder / "pool" / self.suite if self.suite else self.folder
        pool.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(4) as workers:
            for file in workers.map(build, packages):
                (pool / file.name).unlink(missing_ok=True)
                link_or_copy(file, pool / file.name)
        self.packages += packages
        if self.target.kind == "deb":
            self._index_debs(pool, signed)
        else:
            tool("createrepo_c", "--quiet", "--no-database", self.folder)
            index = self.folder / "repodata" / "repomd.xml"
            self.signer.sign(index, detached=index.with_suffix(".xml.asc"))

    def publish_debs(self, *files: Path) -> None:
        """Add debs that were built elsewhere to a flat repository."""
        for file in files:
            link_or_copy(file, self.folder / file.name)
        self._index_debs(self.folder, signed=True)

    def upgrade(self, pattern: str = "") -> None:
        """Publish the next revision of each package whose name matches the regular expression."""
        upstream = {(each.name, re.sub(r"-\d+", "", each.version)): each for each in self.packages}
        self.publish(
            *(each.revised() for each in upstream.values() if re.search(pattern, each.name))
        )

    def source_line(self, keyring: str | None) -> str:
        """Return the line for apt's sources.list."""
        signed_by = f"[signed-by={keyring}] " if keyring else ""
        place = f"{self.url} {self.suite} main" if self.suite else f"{self.url}/ /"
        return f"deb {signed_by}{place}\n"

    def repo_file(self, name: str, key_url: str) -> str:
        """Return the text of a .repo file for dnf."""
        return (
            f"[{name}]\nname={name}\nbaseurl={self.url}\nenabled=1\ngpgcheck=1\ngpgkey={key_url}\n"
        )

    def add_to(self, host: Machine, *install: str) -> None:
        """Set the host up to use this repository, as its owner might have, and install from it."""
        if self.target.kind == "deb":
            keyring = f"/usr/share/keyrings/{self.name}.gpg"
            host.write(keyring, self.key.binary)
            host.write(f"/etc/apt/sources.list.d/{self.name}.list", self.source_line(keyring))
            manager = "apt-get update -q && apt-get"
        else:
            key = f"/etc/pki/rpm-gpg/{self.name}"
            host.write(key, self.key.armored)
            host.write(
                f"/etc/yum.repos.d/{self.name}.repo", self.repo_file(self.name, f"file://{key}")
            )
            manager = "yum"
        if install:
            host.run(f"{manager} install -y {' '.join(install)}")

    def _index_debs(self, pool: Path, signed: bool) -> None:
        top = lists = self.folder
        fields = {**self._release, "Architectures": self.target.deb_arch}
        if self.suite:
            top = self.folder / "dists" / self.suite
            lists = top / "main" / f"binary-{self.target.deb_arch}"
            lists.mkdir(parents=True, exist_ok=True)
            fields |= {"Suite": self.suite, "Codename": self.suite, "Components": "main"}
        archive = ["apt-ftparchive", "--no-md5", "--no-sha1", "--no-sha512"]
        listing = tool(*archive, "packages", pool.relative_to(self.folder), cwd=self.folder)
        (lists / "Packages").write_text(listing)
        (lists / "Packages.gz").write_bytes(gzip.compress(listing.encode(), mtime=0))
        for name in ("Release", "Release.gpg", "InRelease"):
            (top / name).unlink(missing_ok=True)
        options = [f"-oAPT::FTPArchive::Release::{key}={value}" for key, value in fields.items()]
        (top / "Release").write_text(tool(*archive, *options, "release", top))
        if signed:
            self.signer.sign(
                top / "Release", detached=top / "Release.gpg", inline=top / "InRelease"
            )
