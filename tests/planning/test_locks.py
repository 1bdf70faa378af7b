"""A lock is followed whole, or the plan says why it is not."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.planning import plan_host
from pyinfra_ort_gpu.planning.lockfiles import read_folder, write
from pyinfra_ort_gpu.settings import parse_settings
from tests.resolve.hosts import described, errors, planned

SAMPLES = Path(__file__).parents[1] / "formats"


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


def test_an_empty_folder_is_warned_of(tmp_path):
    plan = planned(described(), locks=str(tmp_path))
    assert (plan.action, [f.code for f in plan.findings]) == ("install", ["lock-stale"])


@pytest.mark.parametrize(
    ("inventory", "data", "followed"),
    [("./fleet.py", {}, True), ("edge.py", {}, False), ("edge.py", {"ort_locks": "locks"}, True)],
)
def test_another_inventorys_locks_are_followed_only_by_name(lock, inventory, data, followed):
    settings = replace(parse_settings(data), inventory=inventory)
    (plan,) = plan_host(described(), settings, thorough=False).stacks
    assert (plan.lock == lock.lock) == followed
    assert ["fleet.py" in f.message for f in plan.findings] == ([] if followed else [True])
