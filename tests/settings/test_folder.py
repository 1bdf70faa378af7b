"""A fleet's folder, and the paths that start from it."""

import pytest

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.plan.inputs import local_inputs
from pyinfra_ort_gpu.plan.locks.locked import lock_folder
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.settings.folder import fleet_folder
from pyinfra_ort_gpu.settings.options import read_option
from tests.plan.hosts import described


def make(top, *names):
    for name in names:
        path = top / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.mark.parametrize(
    ("inventory", "others", "folder"),
    [
        ("fleet/inventory.py", [], "fleet"),
        ("fleet/inventory.py", ["fleet/group_data/", "group_data/"], "fleet"),
        ("fleet/inventories/a.py", [], "fleet"),
        ("fleet/inventories/prod/a.py", ["fleet/inventories/prod/group_data/"], "fleet"),
        ("fleet/hosts/a.py", ["fleet/group_data/"], "fleet"),
        ("fleet/hosts/eu/a.py", ["fleet/locks/"], "fleet"),
        ("a/b/c/d.py", ["group_data/"], "a/b/c"),
    ],
)
def test_the_folder_is_found_from_the_inventory(tmp_path, inventory, others, folder):
    make(tmp_path, inventory, *others)
    assert fleet_folder(str(tmp_path / inventory)) == tmp_path / folder


def test_group_data_that_anybody_could_have_written_is_not_the_fleets(tmp_path):
    make(tmp_path, "mine/inventory.py", "group_data/")
    tmp_path.chmod(0o1777)
    assert fleet_folder(str(tmp_path / "mine/inventory.py")) == tmp_path / "mine"


def test_paths_start_from_the_fleet_unless_they_were_typed(tmp_path, monkeypatch):
    make(tmp_path, "fleet/inventory.py", "fleet/needs.txt", "needs.txt")
    monkeypatch.chdir(tmp_path)
    given = {"ort_requirements": "needs.txt", "ort_report": "out.json"}

    def paths(*sources):
        settings = parse_settings(*sources, inventory="fleet/inventory.py")
        assert lock_folder(settings) == tmp_path / "fleet/locks"
        return {settings.stacks[0].requirements.parent, settings.report.parent}

    assert paths(given) == paths({}, {}, given) == {tmp_path / "fleet"}
    assert paths({}, given) == paths(given, given) == {tmp_path}


def test_the_paths_in_a_list_of_requirements_start_there_too(tmp_path, monkeypatch):
    make(tmp_path, "fleet/inventory.py")
    (tmp_path / "fleet/more.txt").write_text("ours")
    (tmp_path / "more.txt").write_text("theirs")
    monkeypatch.chdir(tmp_path)
    given = {"ort_stacks": {"web": {"requirements": ["-r more.txt"]}}}

    def lines(*sources):
        (stack,) = parse_settings(*sources, inventory="fleet/inventory.py").stacks
        return local_inputs(described(), stack).application.lines

    assert (lines(given), lines({}, given)) == (("ours",), ("theirs",))


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("ort_cudnn", "9.30", "9.30"),
        ("ort_cudnn", "9.10", "9.10"),
        ("ort_stacks", '{"default": {"cudnn": 9.30}}', "9.30"),
    ],
)
def test_a_typed_version_keeps_its_zeros(key, typed, meant):
    (stack,) = parse_settings({}, {key: read_option(key, typed)}).stacks
    assert str(stack.cudnn) == meant


@pytest.mark.parametrize("data", [{"ort_cudnn": 9.30}, {"ort_assume": {"driver": 550.120}}])
def test_a_number_that_may_have_lost_a_zero_is_refused(data):
    with pytest.raises(FindingError) as refusal:
        parse_settings(data)
    assert "quote" in refusal.value.findings[0].remedy
