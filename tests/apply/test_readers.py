"""Which accounts may read a stack's private files. The kernel is asked, as each of them."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from pyinfra_ort_gpu.onhost.checks import verify
from pyinfra_ort_gpu.onhost.service import accounts, health
from tests.apply.bench import codes
from tests.apply.test_service import Served, said

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")

USERS = ("daemon", "bin", "nobody")


@pytest.fixture
def bench(monkeypatch):
    folder = Path(tempfile.mkdtemp())  # pytest's own are closed to other users
    folder.chmod(0o755)
    made = Served(folder)
    monkeypatch.setenv("PATH", f"{made.manager.folder}:{os.environ['PATH']}")
    monkeypatch.setattr(health, "STAYING_UP", 0)
    with made.patches, monkeypatch.context() as patch:
        probe = verify.verify_python
        launcher = len(accounts.Account("", 0, 0, [], "").launcher)
        patch.setattr(
            verify, "verify_python", lambda python, *rest: probe(python[launcher:] or python, *rest)
        )
        yield made
    made.manager.stop_all()
    shutil.rmtree(folder)


def deploy(bench, key="first", mode=0o600, **settings):
    path = bench.folder / "key"
    path.write_text(key)
    path.chmod(mode)
    usual = {"files": {"key": str(path)}, "check": None, "service": None}
    return bench.job("deploy", **usual | settings)


def readers(path):
    def can_read(entry):
        as_user = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
        return subprocess.run(["test", "-r", path], **as_user).returncode == 0

    return {name for name in USERS if can_read(pwd.getpwnam(name))}


def test_a_former_account_and_one_that_failed_lose_the_files_and_the_models(bench):
    model = bench.folder / "model.onnx"
    model.write_text("graph")
    model.chmod(0o600)
    key = bench.stack / "current/files/key"
    assert deploy(bench, user="daemon", model=str(model)).ok
    assert codes(deploy(bench, user="bin", model=str(model), check="false")) == ["check-failed"]
    assert readers(key) == {"daemon"}
    assert deploy(bench, model=str(model)).ok
    (sent,) = bench.stack.parent.glob(".ort-gpu/files/*/model.onnx")
    assert (readers(key), key.stat().st_mode & 0o777) == (set(), 0o400)
    assert "system.posix_acl_access" not in os.listxattr(sent)


def test_the_generation_to_go_back_to_is_opened_to_a_new_account_in_time(bench):
    assert deploy(bench, user="daemon").ok
    passing = "grep -q first $ORT_GPU_CURRENT/files/key"
    assert codes(deploy(bench, "second", user="bin", health=passing)) == ["unhealthy"]
    assert (bench.linked("current").name, readers(bench.stack / "current/files/key")) == (
        "1",
        {"bin"},
    )


def test_a_file_that_stacks_share_is_open_to_the_account_of_each(bench):
    both = {"stacks": {"default": {"ort_user": "daemon"}, "other": {"ort_user": "bin"}}}
    key = bench.stack / "current/files/key"
    assert deploy(bench, **both).ok
    assert readers(key) == {"daemon", "bin"}
    assert bench.job("remove", stack="other", **both).ok
    assert readers(key) == {"daemon"}


def test_the_user_of_each_unit_reads_them_until_the_unit_has_another(bench):
    key = bench.stack / "current/files/key"
    for name in ("bin", "nobody"):
        bench.define(User=name)
        assert deploy(bench, user="daemon", service="app").ok
        assert readers(key) == {"daemon", name}


def test_a_dynamic_user_is_refused_them(bench):
    bench.define(User="app", DynamicUser="yes")
    result = deploy(bench, service="app")
    assert (codes(result), bench.linked("current")) == (["permission-denied"], None)
    assert "cannot be opened to the DynamicUser= of app.service" in said(result)


@pytest.mark.parametrize(("mode", "who"), [(0o755, "Every user"), (0o750, "bin"), (0o700, "")])
def test_a_file_does_not_become_private_if_a_user_would_lose_it(bench, mode, who):
    named = {"user": "daemon"} if mode == 0o755 else {}
    assert deploy(bench, mode=0o644, **named).ok
    os.chown(bench.folder, 0, pwd.getpwnam("bin").pw_gid)
    bench.folder.chmod(mode)
    result = deploy(bench, **named)
    assert (result.ok, f"{who} can read files/key now" in said(result)) == (not who, bool(who))
