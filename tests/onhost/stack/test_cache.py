"""The host's cache and the hashes of a generation, with the real uv and real files."""

import fcntl
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from lab import wheels
from pyinfra_ort_gpu.onhost.agent import files
from pyinfra_ort_gpu.onhost.stack import attempts, cache, content
from pyinfra_ort_gpu.onhost.stack.generations import Stack, site_packages
from pyinfra_ort_gpu.onhost.stack.installer import Installer
from pyinfra_ort_gpu.onhost.stack.pruning import prune

BACKEND = """
import shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return shutil.copy("app-1-py3-none-any.whl", folder).rpartition("/")[2]
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def record(path, name):
    sha256 = files.sha256(str(path)).hex()
    about = {"name": name, "version": "1", "filename": path.name, "size": path.stat().st_size}
    return {**about, "sha256": sha256, "url": path.as_uri()}


@pytest.fixture(scope="module")
def uv_wheel(tmp_path_factory):
    path = tmp_path_factory.mktemp("uv") / "uv.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.write(find_uv_bin(), "uv.data/scripts/uv")
    yield path, record(path, "uv")
    path.unlink()


class Site:
    """A prefix in which generations are installed, switched to and pruned as a deploy does it."""

    def __init__(self, folder, uv_wheel):
        self.folder = folder
        self.uv_wheel, self.uv = uv_wheel
        self.stack = Stack(str(folder / "prefix"), "default")
        self.cache = folder / "prefix/.ort-gpu/cache"

    def app(self, text, kind="wheel", folder=None):
        """Make version 1 of an application, in a new folder unless one is named."""
        folder = self.folder / (folder or f"dist-{len(os.listdir(self.folder))}")
        folder.mkdir(exist_ok=True)
        contents = {"app/__init__.py": f"TEXT = {text!r}\n", "app/data.txt": text}
        wheel = wheels.build(folder, "app", "1", contents)
        if kind == "wheel":
            return wheel
        (folder / "backend.py").write_text(BACKEND)
        (folder / "pyproject.toml").write_text(PROJECT)
        with tarfile.open(folder / "app-1.tar.gz", "w:gz") as archive:
            for name in (wheel.name, "backend.py", "pyproject.toml"):
                archive.add(folder / name, f"app-1/{name}")
        return folder / "app-1.tar.gz"

    def install(self, *paths, passes=True):
        packages = [record(path, path.name.partition("-")[0]) for path in paths]
        python = {"path": os.path.realpath(sys.executable)}
        python["version"] = "{}.{}".format(*sys.version_info)
        manifest = {"installer": self.uv, "packages": packages, "python": python, "libraries": {}}
        manifest["system_site_packages"] = False
        sent = {each["sha256"]: str(path) for each, path in zip(packages, paths, strict=True)}
        sent[self.uv["sha256"]] = str(self.uv_wheel)
        job = {"prefix": self.stack.prefix, "manifest": manifest, "files": sent}
        with files.locked(str(self.cache.with_name("lock")), 1) as lock:
            number = self.stack.begin()
            generation = self.stack.generation(number)
            attempts.begin(self.stack, packages)
            Installer({**job, "indexes": {}, "proxy": None}, lock).install(generation)
            content.note_installed(generation, content.hash_trees([generation])[generation])
            files.write_json(f"{generation}/manifest.json", manifest)
            if not passes:
                return self.stack.clear_debris()
            self.stack.switch(number)
            attempts.close(self.stack)
            cache.forget(self.stack.prefix, prune(self.stack, keep=2)[0])
        return Path(site_packages(generation))

    def corrupt(self):
        generation = self.stack.path("current")
        site = site_packages(generation)
        found = content.corrupt(generation, site, {"libraries": {}}, None, False)
        return [name.rpartition("site-packages/")[2] for name in found]

    def as_first_release(self):
        """Take away what release 0.1 did not write, and open what it left open."""
        shutil.rmtree(self.cache / "hashes")
        os.unlink(self.stack.path("current", content.INSTALLED))
        self.cache.chmod(0o755)
        os.chmod(self.stack.path("current", ".lock"), 0o666)


@pytest.fixture
def site(tmp_path, uv_wheel, monkeypatch):
    monkeypatch.setattr(files, "flush", lambda folder: None)
    yield Site(tmp_path, uv_wheel)
    shutil.rmtree(tmp_path / "prefix")


def rot(path):
    """Change a file's last byte in place, and keep its size and time."""
    before = path.stat()
    with path.open("r+b") as stream:
        stream.seek(-1, os.SEEK_END)
        stream.write(b"#")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    content._known.clear()  # a host starts a new process for each request


@pytest.mark.parametrize("kind", ["wheel", "source"])
def test_a_rotten_file_is_found_and_no_new_generation_inherits_it(site, kind):
    app = site.app("right", kind)
    rot(site.install(app) / "app/data.txt")
    assert site.corrupt() == ["app/data.txt"]
    assert (site.install(app) / "app/data.txt").read_text() == "right"
    assert site.corrupt() == []


def test_rotten_bytecode_is_found_and_not_inherited_but_python_may_write_it_anew(site):
    app = site.app("right")
    (first,) = site.install(app).glob("app/__pycache__/*")
    rot(first)
    assert site.corrupt() == [f"app/__pycache__/{first.name}"]
    (second,) = site.install(app).glob("app/__pycache__/*")
    assert not second.read_bytes().endswith(b"#")
    (third,) = site.install(app).glob("app/__pycache__/*")
    assert third.samefile(second)
    third.unlink()
    assert site.corrupt() == []
    third.write_bytes(b"newer")
    os.utime(third, (0, second.stat().st_mtime + 60))
    assert site.corrupt() == []


def test_a_missing_file_and_damaged_hashes_are_found(site):
    (site.install(site.app("right")) / "app/data.txt").unlink()
    assert site.corrupt() == ["app/data.txt"]
    rot(Path(site.stack.path("current", content.INSTALLED)))
    assert site.corrupt() == [content.INSTALLED]


def test_a_wrong_record_and_a_file_of_two_packages_are_no_damage(site):
    app = site.app("right")
    with zipfile.ZipFile(app) as wheel:
        members = {name: wheel.read(name) for name in wheel.namelist()}
    with zipfile.ZipFile(app, "w") as wheel:
        for name, data in (members | {"app/data.txt": "edited after the build"}).items():
            wheel.writestr(name, data)
    other = wheels.build(site.folder, "other", "1", {"app/__init__.py": "", "other.py": ""})
    first, second = site.install(app, other), site.install(app, other)
    assert site.corrupt() == []
    assert (first / "app/data.txt").samefile(second / "app/data.txt")


def test_the_first_release_has_no_hashes_and_its_cache_is_used_only_where_whole(site):
    packages = site.app("right"), wheels.build(site.folder, "other", "1", {"other.py": "1"})
    first = site.install(*packages)
    site.as_first_release()
    assert site.corrupt() == []
    rot(first / "app/data.txt")
    second = site.install(*packages)
    assert (second / "app/data.txt").read_text() == "right"
    assert (second / "other.py").samefile(first / "other.py")


@pytest.mark.parametrize(
    ("kind", "folder", "passes"),
    [("wheel", None, True), ("wheel", None, False), ("source", "dist", True)],
)
def test_the_cache_levels_off_while_the_version_stays_the_same(site, kind, folder, passes):
    other = wheels.build(site.folder, "other", "1", {"other.py": ""})
    shared = site.install(other) / "other.py"
    inode, counts = shared.stat().st_ino, []
    for number in range(5):
        site.install(site.app(f"edit {number}", kind, folder), other, passes=passes)
        counts.append(len(list(site.cache.parent.rglob("*"))))
    assert counts[2] == counts[3] == counts[4]
    assert (site.install(other) / "other.py").stat().st_ino == inode


def test_a_transfer_that_was_given_up_long_ago_is_deleted(site):
    old, new = (site.cache.with_name("files") / name / ".partial" for name in ("old", "new"))
    for path in (old, new):
        path.parent.mkdir(parents=True)
        path.touch()
    os.utime(old, (0, 0))
    cache.forget(site.stack.prefix, [])
    assert (old.parent.exists(), new.exists()) == (False, True)


def test_no_other_user_can_open_a_lock_or_keep_one_that_was_open(site, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(site.folder))
    app = site.app("right", "source")
    site.install(app)
    site.as_first_release()
    held = [path.open() for path in site.folder.rglob("*.lock")]
    assert len(held) > 2
    for stream in held:
        fcntl.flock(stream, fcntl.LOCK_EX)
    site.install(app)
    site.install(site.app("other"))
    for stream in held:
        stream.close()

    assert site.cache.stat().st_mode & 0o077 == 0
    outside = [path for path in site.folder.rglob("*lock") if site.cache not in path.parents]
    assert len(outside) == 3
    assert [path for path in outside if path.stat().st_mode & 0o077] == []
    assert os.stat(site.stack.path("current")).st_mode & 0o777 == 0o755
