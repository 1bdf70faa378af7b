"""What a build is given before it compiles: a source within its bounds, and its dependencies."""

import hashlib
import shutil
import sys
import tarfile

import pytest
from click.testing import CliRunner
from packaging.version import Version

from pyinfra_ort_gpu.build.inputs import fetch_dependency
from pyinfra_ort_gpu.build.releases import repairs
from pyinfra_ort_gpu.cli import main
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.onhost.agent.channel import TaskError, describe
from pyinfra_ort_gpu.onhost.build import dependencies, source
from pyinfra_ort_gpu.support import downloads
from tests.catalog.loopback import serving
from tests.lab.build import sources

PLAN = {"version": "1.32.0", "python": "/usr/bin/python3", "gcc": [11, 12], "cuda": "12.2"}
FIRST_PASS = {"repairs": [], "unused_dependencies": ["dawn"], "dependencies": None}
FIRST_PASS |= {"mirrored": False}


@pytest.fixture
def tree(tmp_path):
    top = shutil.copytree(sources.SOURCE, tmp_path / "tree")
    (top / "setup.py").write_text('setup(python_requires=">=3.6")')
    return top


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(downloads, "PAUSES", ())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as running:
        yield running


def row(server, name, served=b"archive"):
    """Serve an archive, and return its row of deps.txt, which has the hash of b"archive"."""
    url = server.add(f"/{name}/v1.zip", served) if served else f"{server.url}/{name}/v1.zip"
    return f"{name};{url};{hashlib.sha1(b'archive').hexdigest()}\n"


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("VERSION_NUMBER", "1.33.0\r\n", "is release 1.33.0, not 1.32.0"),
        ("setup.py", "python_requires='>=3.99',", "needs Python >=3.99, which /usr/bin/python3"),
        ("setup.py", 'python_requires = ">=3.6, <3.7",', "needs Python >=3.6, <3.7"),
        (
            "cmake/CMakeLists.txt",
            "if(CMAKE_C_COMPILER_VERSION VERSION_LESS 13.1)\n  message(FATAL_ERROR old)",
            "needs GCC 13, which nvcc 12.2 refuses",
        ),
        ("cmake/external/cuda_configuration.cmake", "set(CUDA_REQUIRED_VERSION 12.10)", "12.10"),
    ],
)
def test_a_source_outside_the_plan_is_refused(tree, file, text, words):
    source.check_bounds(str(tree), PLAN, sys.executable)
    (tree / file).parent.mkdir(exist_ok=True)
    (tree / file).write_text(text)
    with pytest.raises(TaskError) as refusal:
        source.check_bounds(str(tree), PLAN, sys.executable)
    assert words in describe(refusal.value)["finding"]["message"]


@pytest.mark.parametrize(("machine", "oldest"), [("x86_64", 0), ("aarch64", 10)])
def test_bfloat16_raises_the_oldest_gcc_on_arm(tree, monkeypatch, machine, oldest):
    monkeypatch.setattr("platform.machine", lambda: machine)
    (tree / "cmake/CMakeLists.txt").write_text("if(NOT HAS_ARM64_BFLOAT16)")
    assert source.oldest_gcc(str(tree)) == oldest


@pytest.mark.parametrize(
    ("release", "archive"),
    [
        ("1.16.0", "3.4/eigen-3.4"),
        ("1.19.2", "e7/eigen-e7248b26a1ed53fa030c5c459f7ea095dfd276ac"),
        ("1.22.0", "1d/eigen-1d8b82b0740839c0de7f1242a3585e3390ff5f33"),
    ],
)
def test_eigens_stale_row_becomes_one_that_can_be_fetched(release, archive):
    stale = f"eigen;https://gitlab.com/libeigen/eigen/-/archive/{archive}.zip;{'0' * 40}\n"
    (eigen,) = dependencies.listed(dependencies.repaired(stale, repairs(Version(release))))
    assert eigen.place.startswith("github.com/eigen-mirror/")
    assert eigen.sha1 != "0" * 40
    assert repairs(Version("1.12.1")) == repairs(Version("1.32.0")) == []


def test_the_host_fetches_what_it_can_and_is_sent_the_rest(tree, server, tmp_path):
    rows = [row(server, "re2"), row(server, "gone", None), row(server, "onnx", b"regenerated")]
    untouched = row(server, "dawn") + f"own;/srv/own.zip;{'0' * 40}\n"
    listing = tree / dependencies.LIST
    listing.write_text("".join(rows) + untouched, newline="\r\n")

    def lacking(**job):
        found = dependencies.point_at_copies(str(tree), str(tmp_path / "deps"), FIRST_PASS | job)
        return [each.name for each in found]

    assert (lacking(mirrored=True), server.requests) == (["re2", "gone", "onnx"], [])
    assert lacking() == ["gone", "onnx"]
    assert [path for _, path, _ in server.requests] == [
        f"/{n}/v1.zip" for n in ["re2", "gone", "onnx"]
    ]
    assert listing.read_text().startswith(f"re2;{tmp_path}/deps/127.0.0.1:")
    assert listing.read_text().endswith("".join(rows[1:]) + untouched)

    (sent := tmp_path / "sent.zip").write_bytes(b"archive")
    assert lacking(dependencies={hashlib.sha1(b"archive").hexdigest(): str(sent)}) == []
    assert f"onnx;{sent};" in listing.read_text()
    sent.unlink()
    assert lacking() == ["gone", "onnx"]


@pytest.mark.parametrize("url", ["file:///etc/hosts", "/etc/hosts", "https://x/../../../a.zip"])
def test_a_row_cannot_name_the_controllers_files(url):
    assert dependencies.listed(f"x;{url};{'0' * 40}") == []


def test_the_controller_checks_an_archive_and_fetches_it_once(server):
    good, bad = dependencies.listed(row(server, "re2") + row(server, "onnx", b"regenerated"))
    (good,) = dependencies.listed(";".join(good._replace(sha1=good.sha1.upper())))  # as 1.20 has
    with pytest.raises(FindingError, match=f"its SHA-1 is not {bad.sha1}"):
        fetch_dependency(bad, None)
    path, server.pages = fetch_dependency(good, None), {}
    assert fetch_dependency(good, None) == path
    assert path.read_bytes() == b"archive"


def test_a_bundle_for_a_build_serves_as_its_mirror(server, tmp_path, monkeypatch):
    rows = row(server, "re2") + row(server, "dawn")
    with sources.git_server(tmp_path / "git", "v1.32.0", "lab:s3cret", rows) as url:
        made = CliRunner().invoke(main, ["bundle", "carried", "--build=1.32.0", f"--source={url}"])
        wrong = CliRunner().invoke(main, ["bundle", "other", "--build=1.2.3", f"--source={url}"])
    assert "the source of 1.32.0 and 1 dependencies" in made.output
    assert (wrong.exit_code, "could not clone v1.2.3" in wrong.output) == (1, True)
    assert "s3cret" not in made.output + wrong.output
    with tarfile.open(tmp_path / "carried/onnxruntime-1.32.0.tar.gz") as archive:
        assert "onnxruntime/tools/ci_build/build.py" in archive.getnames()
        assert not any("/.git/" in name for name in archive.getnames())

    server.pages = {}
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "inside"))
    mirror = (tmp_path / "carried").as_uri()
    assert fetch_dependency(dependencies.listed(rows)[0], mirror).read_bytes() == b"archive"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--build=1.24"], "such as 1.24.4"),
        (["--source=tree"], "such as 1.24.4"),
        (["--build=1.24.4", "--source=tree"], "holds release 1.32.0, not 1.24.4"),
        (["--build=1.24.4", "--source=."], "a folder with VERSION_NUMBER"),
    ],
)
def test_a_bundle_of_no_definite_source_is_refused(tree, options, words):
    result = CliRunner().invoke(main, ["bundle", "out", *options])
    assert (result.exit_code, words in result.output) == (2, True)
