"""`--hash` holds for every kind of file, wherever the file comes from."""

import hashlib

import pytest

from lab.wheels import build
from tests.catalog.loopback import serving
from tests.plan.hosts import errors
from tests.plan.project.projects import saved
from tests.plan.shelf import deployed, linux, locked, said

WHEEL = "base-1-py3-none-any.whl"


def digest(path, algorithm="sha256"):
    return hashlib.new(algorithm, path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("lines", "file", "algorithm"),
    [
        ("base==1 --hash=HASH", f"index/{WHEEL}", "sha256"),
        ("old==1 --hash=HASH", "index/old-1.tar.gz", "sha256"),
        ("-f links\nbase==1 --hash=HASH", f"links/{WHEEL}", "sha384"),
        (f"./links/{WHEEL} --hash=HASH", f"links/{WHEEL}", "sha256"),
        ("--extra-index-url URL/simple\nbase==1 --hash=HASH", f"index/{WHEEL}", "sha512"),
        (f"URL/files/{WHEEL} --hash=HASH", f"index/{WHEEL}", "sha256"),
        (f"base @ URL/files/{WHEEL}#FRAGMENT", f"index/{WHEEL}", "sha512"),
        ("onnxruntime-gpu==1.26.0 --hash=HASH", "index/onnxruntime_gpu-1.26.0-cp312*", "sha256"),
        ("onnxruntime-gpu==1.26.0 --hash=HASH", "index/onnxruntime_gpu-1.26.0-cp312*", "sha512"),
    ],
)
def test_only_the_listed_file_is_taken(shelf, tmp_path, monkeypatch, lines, file, algorithm):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "links").mkdir()
    build(tmp_path / "links", "base", "1", {"base.py": "linked = True"})
    wheel = build(shelf.folder, "base", "1", {})
    shelf.add_source("old", "1")
    right = digest(next(tmp_path.glob(file)), algorithm)
    with serving() as server:
        server.publish(wheel.name, wheel.read_bytes())

        def plan_with(value):
            text = lines.replace("URL", server.url).replace("HASH", f"{algorithm}:{value}")
            text = text.replace("FRAGMENT", f"{algorithm}={value}")
            return shelf.plan(saved(tmp_path, "requirements.txt", text))

        assert plan_with(right).lock
        refused = plan_with(right[::-1])
    assert errors(refused) == {"download-failed"}
    assert "none of the hashes" in said(refused)


def test_a_hash_of_onnx_runtime_holds_for_an_installed_stack_on_its_own_platform(shelf):
    host = deployed(linux(), shelf.plan(["onnxruntime-gpu==1.26.0"]))
    assert errors(shelf.plan(["onnxruntime-gpu==1.26.0 --hash=sha256:00"], host)) == {
        "download-failed"
    }
    windows = "onnxruntime-gpu==1.26.0; sys_platform == 'win32' --hash=sha256:00"
    assert shelf.plan([windows], host).action == "keep"


def test_require_hashes_refuses_a_dependency_without_one(shelf):
    top = build(shelf.folder, "top", "1", {}, requires=["base"])
    base = build(shelf.folder, "base", "1", {})
    lines = ["--require-hashes", f"top==1 --hash=sha256:{digest(top)}"]
    assert "no hash for base" in said(shelf.plan(lines))
    lines.append(f"base==1 --hash=sha256:{digest(base)}")
    assert locked(shelf.plan(lines))["base"] == "1"
    assert "no hash for onnxruntime-gpu" in said(shelf.plan([*lines, "onnxruntime-gpu==1.26.0"]))


@pytest.mark.parametrize(
    ("line", "cause"), [("./index --hash=sha256:00", "not a file"), ("a --hash=crc:00", "crc")]
)
def test_a_hash_that_cannot_be_checked_is_refused(shelf, line, cause):
    plan = shelf.plan([line])
    assert (errors(plan), cause in said(plan)) == ({"bad-setting"}, True)
