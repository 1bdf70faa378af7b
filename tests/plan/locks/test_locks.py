"""A lock is followed whole, on every host that it fits, or the stack is refused."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from lab.wheels import build
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.plan.choose.drift import settings_digest
from pyinfra_ort_gpu.plan.host import plan_host, plan_repair
from pyinfra_ort_gpu.plan.inputs import local_inputs
from pyinfra_ort_gpu.plan.locks.lockfiles import read_folder, write
from pyinfra_ort_gpu.plan.locks.locking import locks_for
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.support.once import Memo
from tests.catalog.standins import ARCH
from tests.plan.hosts import described, errors, planned
from tests.plan.shelf import deployed, linux, locked, said

SAMPLES = Path(__file__).parents[2] / "formats"


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """A lock in locks/ of the working folder, with every optional part, made for fleet.py."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fleet.py").touch()
    (sample,) = read_folder(SAMPLES)
    one, two, three = (replace(sample.lock.uv, name=name) for name in ("one", "two", "three"))
    files = replace(sample.lock, packages=(*sample.lock.packages, one), extras=(two,), python=three)
    path = tmp_path / "locks/pylock.a.toml"
    write(file := replace(sample, path=path, lock=files, made_for="../fleet.py"))
    return file


def without_digest(text):
    return "".join(line for line in text.splitlines(True) if not line.startswith("digest"))


def refusal(folder):
    with pytest.raises(FindingError) as caught:
        read_folder(folder)
    (finding,) = caught.value.findings
    assert finding.code == "bad-setting"
    return finding.message


@pytest.mark.parametrize("release", ["this", "first"])
def test_a_lock_that_is_cut_anywhere_is_refused(lock, release):
    text = lock.path.read_text()
    if release == "first":  # only its bundles end with a Python
        text = without_digest(text).partition("[tool.ort-gpu.python]")[0]
    for length in range(len(text.rstrip())):
        if length % 7 == 0 or "\n" in text[length - 1 : length + 1]:
            lock.path.write_text(text[:length])
            assert lock.path.name in refusal(lock.path.parent)


def test_a_bundle_of_the_first_release_that_lost_its_python_is_refused(lock):
    spec = replace(lock.spec, python=replace(lock.spec.python, standalone=True))
    uv = replace(lock.lock.uv, url=(lock.path.parent / "files/uv.whl").as_uri())
    write(replace(lock, spec=spec, lock=replace(lock.lock, uv=uv, python=None)))
    lock.path.write_text(without_digest(lock.path.read_text()))
    (finding,) = planned(described(), bundle="locks").findings
    assert "lacks its Python" in finding.message


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("tool.ort-gpu", "tool.ort_gpu"),
        ("system-packages", "system_packages"),
        ("tool.ort-gpu.python", "tool.ort-gpu.pyhton"),
        ("libcublas-12-8 =", "libcublas-12-9 ="),
        ('stack = "default"', 'stack = "defualt"'),
        ('made-for = "../fleet.py"', "made-for = 1"),
        ('sha256 = "3c', 'sha256 = "4c'),
        ('[[packages]]\nname = "one"', '[[package]]\nname = "one"'),
        ("format = 1", f"format = {'[' * 100_000}"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistyped_lock_is_refused(lock, right, wrong):
    lock.path.write_text(lock.path.read_text().replace(right, wrong))
    assert len(refusal(lock.path.parent)) < 600


def test_a_lock_may_be_pointed_at_a_mirror(lock):
    lock.path.write_text(lock.path.read_text().replace("index.example", "mirror.example"))
    assert planned(described()).lock.uv.url.startswith("https://mirror.example/")


def test_a_lock_of_the_first_release_is_not_rewritten(tmp_path):
    shutil.copy(SAMPLES / "pylock.format-1.toml", tmp_path)
    (sample,) = read_folder(tmp_path)
    assert write(replace(sample, made_for="fleet.py"))
    sample.path.write_text(without_digest(sample.path.read_text()))
    assert not write(*read_folder(tmp_path))


def test_another_tools_lock_is_passed_over(lock):
    lock.path.with_name("pylock.b.toml").write_text('lock-version = "1.0"\ncreated-by = "uv"\n')
    assert read_folder(lock.path.parent) == [lock]


@pytest.mark.parametrize("folder", ["lokcs", "."])
def test_a_mistyped_folder_is_refused(lock, folder):
    assert errors(planned(described(), locks=folder)) == {"bad-setting"}


def test_an_empty_folder_is_refused(tmp_path):
    assert errors(planned(described(), locks=str(tmp_path))) == {"bad-setting"}


def test_a_link_to_a_folder_that_is_gone_is_not_taken_for_no_locks(tmp_path):
    (tmp_path / "locks").symlink_to("unmounted")
    with pytest.raises(FileNotFoundError):
        planned(described())


@pytest.mark.parametrize(
    ("inventory", "data", "followed"),
    [("./fleet.py", {}, True), ("edge.py", {}, False), ("edge.py", {"ort_locks": "locks"}, True)],
)
def test_another_inventorys_locks_are_followed_only_by_name(lock, inventory, data, followed):
    settings = replace(parse_settings(data), inventory=inventory)
    (plan,) = plan_host(described(), settings, thorough=False).stacks
    assert (plan.action, plan.lock) == (("install", lock.lock) if followed else ("refuse", None))
    assert ["fleet.py" in f.message for f in plan.findings] == ([] if followed else [True])


def lock_for(shelf, host, requirements, **settings):
    """Do what `ort-gpu lock` does for one host, and return the lock."""
    with Memo().active():
        wanted = replace(shelf.settings(requirements, **settings), locking=True)
        (file,) = locks_for([plan_host(host, wanted)], None, everyone=False)
    write(file)
    return file.lock


def changed(host, **fields):
    stacks = (replace(host.prefix.stacks[0], **fields),)
    return replace(host, prefix=replace(host.prefix, stacks=stacks))


def assert_refused(plan, cause):
    assert (plan.action, plan.lock, errors(plan)) == ("refuse", None, {"lock-stale"})
    assert cause in said(plan)
    assert "ort-gpu lock" in said(plan)


def test_no_generation_is_made_outside_the_locks(shelf):
    shelf.add("app", "1.0")
    shelf.add("other", "1.0")
    lock_for(shelf, linux(), ["app"])
    assert_refused(shelf.plan(["app", "other"]), "requirements have changed")
    assert_refused(shelf.plan(["app"], version="1.26"), "ORT 1.32.0")
    assert_refused(shelf.plan(["app"], version="1.26", upgrade=True), "ORT 1.32.0")
    assert_refused(shelf.plan(["app"], stacks={"second": {}}), "second has no lock")
    assert_refused(shelf.plan(["app"], linux(driver="550.54.14")), "driver 580")
    assert_refused(shelf.plan(["app"], linux(os="debian", os_version="12")), "Python 3.12")
    other_arch = "aarch64" if ARCH == "x86_64" else "x86_64"
    assert_refused(shelf.plan(["app"], described(arch=other_arch)), "has no lock for")

    again = lock_for(shelf, linux(), ["app", "other"])
    assert shelf.plan(["app", "other"]).lock == again


def test_no_repair_is_made_outside_the_locks(shelf):
    shelf.add("app", "1.0")
    host = deployed(linux(), shelf.plan(["app"], version="1.26"))
    whole = shelf.whole_plan(["app"], host, version="1.26")
    lock_for(shelf, linux(), ["app"])
    assert_refused(plan_repair(whole, whole.stacks[0]), "ORT 1.32.0")


def test_a_stack_that_was_rolled_back_is_repaired_only_from_its_own_files(shelf):
    old = shelf.add("app", "1.0")
    first = shelf.plan(["app"], version="1.26")
    shelf.add("app", "2.0")
    left = lock_for(shelf, linux(), ["app"])
    (settings,) = shelf.settings(["app"]).stacks
    held = settings_digest(settings, local_inputs(linux(), settings))
    host = changed(deployed(linux(), first), held=held, previous_hashes=left.hashes)
    host = changed(host, damaged=("bin/python",))
    assert shelf.plan(["app"], host).lock == first.lock
    old.unlink()
    assert_refused(shelf.plan(["app"], host), "rolled back")


def test_a_lock_serves_other_distributions_as_far_as_its_wheels_do(shelf):
    build(shelf.folder, "app", "1.0", {}, tag=f"py3-none-manylinux_2_34_{ARCH}")
    lock = lock_for(shelf, linux(), ["app"])
    shelf.add("app", "2.0")
    for name, version in (("rocky", "9"), ("almalinux", "9"), ("unheard-of", "1")):
        host = linux(os=name, os_version=version, glibc="2.34", pythons=["3.12"])
        assert shelf.plan(["app"], host).lock == lock
    assert lock_for(shelf, host, ["app"]).hashes == lock.hashes
    assert_refused(shelf.plan(["app"], linux(os="rocky", os_version="8")), "app-1.0")


def test_locking_does_not_move_a_stack_to_another_distributions_lock(shelf):
    shelf.add("app", "1.0")
    rocky = linux(os="rocky", os_version="9", pythons=["3.12"])
    rocky = deployed(rocky, shelf.plan(["app"], rocky))
    shelf.add("app", "2.0")
    lock_for(shelf, linux(), ["app"])
    assert locked(shelf.plan(["app"], rocky))["app"] == "2.0"
    lock_for(shelf, rocky, ["app"])
    assert shelf.plan(["app"], rocky).action == "keep"


def test_another_distribution_gets_the_locked_system_packages_if_nvidia_has_them(lock):
    system = (*lock.lock.system, ("libnvinfer10", "10.9.0.34-1+cuda12.8"))
    write(replace(lock, lock=replace(lock.lock, system=system)))
    plan = planned(described(os="rocky", os_version="9"))
    assert dict(plan.lock.system) == {
        "libcublas-12-8": "12.8.4.1-1",
        "libnvinfer10": "10.9.0.34-1.cuda12.8",
    }
    unknown = described(os="unheard-of", glibc="2.39", pythons=["3.12"])
    assert_refused(planned(unknown), "(packages) to 12.8 (wheels)")


def test_a_lock_gets_its_own_copy_from_a_cache_behind_a_link(shelf, tmp_path):
    (tmp_path / "large disk").mkdir()
    (tmp_path / ".cache").symlink_to("large disk")
    shelf.add_source("plain", "1")
    shelf.plan(["plain"])  # the next plan finds the wheel in the cache
    (file,) = locks_for([shelf.whole_plan(["plain"])], None, everyone=True)
    built = next(each for each in file.lock.packages if each.name == "plain")
    assert built.path.is_relative_to(tmp_path / "locks/files")
