"""`[tool.ort-gpu]` in a project's pyproject.toml."""

import subprocess

import pytest

from pyinfra_ort_gpu.local.project import LocalProject
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.settings import parse_settings


@pytest.fixture
def project(tmp_path):
    def write(table, name="app"):
        folder = tmp_path / name
        (folder / "models").mkdir(parents=True)
        head = '[project]\nname = "app"\nversion = "1"\ndependencies = []\n'
        (folder / "pyproject.toml").write_text(f"{head}[tool.ort-gpu]\n{table}\n")
        return folder

    return write


def test_a_fleet_takes_the_settings_and_their_paths_start_from_the_project(project):
    app = project('cuda-source = "wheels"\nkeep = 3\nfiles = { models = "models" }')
    for named in (app, app / "pyproject.toml", [str(app)]):
        (stack,) = parse_settings({"ort_requirements": named}).stacks
        assert (stack.cuda_source, stack.keep, stack.files[0].path) == ("wheels", 3, app / "models")


def test_host_data_outranks_the_project_even_with_none(project):
    app = project('cuda-source = "wheels"\nkeep = 3\nhealth = "true"')
    data = {"ort_requirements": app, "ort_keep": 4, "ort_health": None}
    (stack,) = parse_settings(data, {"ort_cuda_source": "existing"}).stacks
    assert (stack.cuda_source, stack.keep, stack.health) == ("existing", 4, None)


def test_each_stack_takes_its_own_project(project):
    one, two = project("keep = 3", "one"), project("keep = 4", "two")
    stacks = {"a": {}, "b": {"requirements": two}, "c": {"keep": 5}, "d": {"requirements": None}}
    settings = parse_settings({"ort_requirements": one, "ort_stacks": stacks})
    assert [stack.keep for stack in settings.stacks] == [3, 4, 5, 2]


def test_a_setting_of_the_whole_host_counts_only_on_this_machine(project):
    app = project('prefix = "~/stacks"')
    assert parse_settings({}, project=LocalProject(app)).prefix == "~/stacks"
    with pytest.raises(FindingError, match=r"prefix in .* applies to a whole host"):
        parse_settings({"ort_requirements": app})
    assert parse_settings({"ort_requirements": app, "ort_prefix": None}).prefix is None


def test_a_setting_that_moves_from_the_command_line_into_the_project_is_not_remembered(project):
    app = project("keep = 3")
    settings = parse_settings({"ort_requirements": app}, {"ort_keep": 3, "ort_health": "true"})
    assert list(settings.origin.keys) == ["ort_health"]


def test_on_this_machine_the_check_runs_in_the_project(project):
    app = project('check = "test -d models"', "it's $HOME")
    (stack,) = parse_settings({}, project=LocalProject(app)).stacks
    assert (stack.name, stack.require_gpu) == (LocalProject(app).stack, False)
    assert stack.requirements == app / "pyproject.toml"
    subprocess.run(stack.check.command, shell=True, cwd="/", check=True)


@pytest.mark.parametrize(
    ("line", "message", "remedy"),
    [
        ('cuda_source = "wheels"', "cuda_source in [tool.ort-gpu]", "Did you mean cuda-source?"),
        ('ort-version = "1"', "is not a setting", "Did you mean version?"),
        ('chek = "true"', "is not a setting", "Did you mean check?"),
        ("stacks = {}", "is not a setting", "A project has one stack"),
        ("retry = true", "an option of one run", "on the command line"),
        ("health-timeout = 0", "health-timeout in [tool.ort-gpu] of", "a whole number above 0"),
        ("check = 1979-05-27", "check in [tool.ort-gpu]", "Give "),
    ],
)
def test_a_mistake_names_the_file_and_the_key_as_written(project, line, message, remedy):
    app = project(line)
    for data, local in (({"ort_requirements": app}, None), ({}, LocalProject(app))):
        with pytest.raises(FindingError) as refusal:
            parse_settings(data, project=local)
        (finding,) = refusal.value.findings
        assert (message in finding.message, remedy in finding.remedy) == (True, True), finding
