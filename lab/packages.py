"""Describe a package once, and build it as a deb or an rpm."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab.cache import cached, link_or_copy, tool

RECIPE = Path(__file__).read_text()


@dataclass(frozen=True)
class Link:
    """A symbolic link among a package's files."""

    target: str


@dataclass(frozen=True)
class Target:
    """What packages are built for: `kind` is "deb" or "rpm", `arch` is "x86_64" or "aarch64"."""

    kind: str
    arch: str = "x86_64"

    @property
    def deb_arch(self) -> str:
        return {"x86_64": "amd64", "aarch64": "arm64"}[self.arch]

    @property
    def libdir(self) -> str:
        return f"/usr/lib/{self.arch}-linux-gnu" if self.kind == "deb" else "/usr/lib64"


@dataclass(frozen=True)
class Package:
    """Versions and relations are in Debian's notation: "1.0-1+cuda12.2", "a (>= 1) | b".

    A file is text, bytes, a Path to copy or a Link; text that starts with "#!" is executable.
    `after_install` also runs after each upgrade; `after_remove` only after the last removal.
    `before_remove` is for debs alone, and also runs before each upgrade.
    """

    name: str
    version: str = "1.0-1"
    files: Mapping[str, str | bytes | Path | Link] = field(default_factory=dict)
    depends: Sequence[str] = ()
    recommends: Sequence[str] = ()
    provides: Sequence[str] = ()
    conflicts: Sequence[str] = ()
    replaces: Sequence[str] = ()
    conffiles: Sequence[str] = ()
    after_install: str = ""
    before_remove: str = ""
    after_remove: str = ""
    any_arch: bool = False

    def revised(self) -> "Package":
        """Return the next revision, with the same files. Relations to its own version follow it."""
        version = re.sub(r"-(\d+)", lambda found: f"-{int(found[1]) + 1}", self.version, count=1)
        depends = [each.replace(f"(= {self.version})", f"(= {version})") for each in self.depends]
        return replace(self, version=version, depends=depends)

    def build(self, target: Target) -> Path:
        """The unsigned, uncompressed package file, in the cache."""
        sources = [
            file.stat().st_mtime_ns for file in self.files.values() if isinstance(file, Path)
        ]
        builder = _deb if target.kind == "deb" else _rpm

        def make(folder: Path) -> None:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                tree = Path(scratch, "tree")
                _stage(self, tree)
                builder(self, target, tree, folder)

        (file,) = cached(f"packages/{self.name}", (self, target, sources, RECIPE), make).iterdir()
        return file


def _stage(package: Package, tree: Path) -> None:
    tree.mkdir()
    for name, content in package.files.items():
        path = tree / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            os.symlink(content.target, path)
        elif isinstance(content, Path):
            link_or_copy(content, path)
        else:
            data = content.encode() if isinstance(content, str) else content
            path.write_bytes(data)
            path.chmod(0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644)


def _deb(package: Package, target: Target, tree: Path, folder: Path) -> None:
    arch = "all" if package.any_arch else target.deb_arch
    fields = {
        "Package": package.name,
        "Version": package.version,
        "Architecture": arch,
        "Maintainer": "Lab <lab@example.invalid>",
        "Depends": ", ".join(package.depends),
        "Recommends": ", ".join(package.recommends),
        "Provides": ", ".join(package.provides),
        "Conflicts": ", ".join(package.conflicts),
        "Replaces": ", ".join(package.replaces),
        "Description": "A stand-in for tests",
    }
    control = tree / "DEBIAN"
    control.mkdir()
    (control / "control").write_text("".join(f"{k}: {v}\n" for k, v in fields.items() if v))
    if package.conffiles:
        (control / "conffiles").write_text("".join(f"{path}\n" for path in package.conffiles))
    for name, step, body in (
        ("postinst", "configure", package.after_install),
        ("prerm", "remove|upgrade", package.before_remove),
        ("postrm", "remove", package.after_remove),
    ):
        if body:
            script = f"#!/bin/sh -e\ncase $1 in {step}) ;; *) exit 0 ;; esac\n{body}\n"
            (control / name).write_text(script)
            (control / name).chmod(0o755)
    output = folder / f"{package.name}_{package.version.rpartition(':')[2]}_{arch}.deb"
    tool("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, output)


def _rpm(package: Package, target: Target, tree: Path, folder: Path) -> None:
    epoch, _, rest = _rpm_version(package.version).rpartition(":")
    version, _, release = rest.partition("-")
    lines = [f"Name: {package.name}", f"Version: {version}", f"Release: {release or 1}"]
    lines += [f"Epoch: {epoch}"] if epoch else []
    lines += ["Summary: A stand-in for tests", "License: none", "AutoReqProv: no"]
    for tag, relations in (
        ("Requires", package.depends),
        ("Recommends", package.recommends),
        ("Provides", package.provides),
        ("Conflicts", package.conflicts),
    ):
        lines += [f"{tag}: {_rpm_relation(relation)}" for relation in relations]
    lines += ["%description", "A stand-in for tests", "%install", f"cp -al {tree}/. %{{buildroot}}"]
    if package.after_install:
        lines += ["%post", package.after_install.replace("%", "%%")]
    if package.after_remove:
        lines += ["%postun", '[ "$1" = 0 ] || exit 0', package.after_remove.replace("%", "%%")]
    lines.append("%files")
    lines += [f'{"%config " * (path in package.conffiles)}"{path}"' for path in package.files]
    # Owning a toolkit's folders lets rpm remove them, as dpkg does.
    parents = {str(parent) for path in package.files for parent in Path(path).parents}
    lines += [f"%dir {path}" for path in sorted(parents) if path.startswith("/usr/local/cuda-")]
    top = tree.parent
    (top / "spec").write_text("\n".join([*lines, ""]))
    macros = [f"_topdir {top}", f"_tmppath {top}", "_binary_payload w.ufdio"]
    macros += ["__os_install_post %{nil}", "_build_id_links none", "__check_files %{nil}"]
    arch = "noarch" if package.any_arch else target.arch
    defines = [f"--define={macro}" for macro in macros]
    tool("rpmbuild", "-bb", "--nodeps", f"--target={arch}", *defines, top / "spec")
    (built,) = top.glob("RPMS/*/*.rpm")
    shutil.move(built, folder)


def _rpm_version(version: str) -> str:
    return version.replace("+", ".")


def _rpm_relation(relation: str) -> str:
    def plain(found: re.Match) -> str:
        return f" {found[1][0] if found[1] in ('<<', '>>') else found[1]} {_rpm_version(found[2])}"

    text = re.sub(r" \(([<>=]+) (\S+)\)", plain, relation)
    return f"({text.replace('|', 'or')})" if "|" in text else text
