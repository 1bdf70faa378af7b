"""The docs and the examples stay true. tests/lab/manual runs those that need hosts."""

import json
import re
import runpy
import shlex

import click
import pytest
from click.testing import CliRunner

from pyinfra_ort_gpu.cli import COMMANDS, main
from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.settings.parse import HOST_KEYS, KEYS, STACK_KEYS
from tests.manual import PAGES, ROOT, blocks, example
from tests.plan.hosts import H100, described

SETTINGS_PAGE = ROOT / "docs/reference/settings.md"


def test_the_settings_page_lists_every_setting():
    listed = re.findall(r"^\| `(ort_\w+)`", SETTINGS_PAGE.read_text(), re.M)
    assert sorted(listed) == sorted(KEYS)


@pytest.mark.parametrize(("key", "declared"), (STACK_KEYS | HOST_KEYS).items())
def test_the_settings_page_agrees_with_the_declaration(key, declared):
    page = re.sub(r"\[(.*?)\]\(\S+?\)", r"\1", SETTINGS_PAGE.read_text())
    meaning, default = re.search(rf"^\| `{key}` \| (.*) \| (.*) \|$", page, re.M).groups()
    assert meaning.startswith(declared.meaning)
    if isinstance(declared.default, int | str):
        assert default.strip("`") == str(declared.default).lower()


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_and_settings_in_the_docs_exist(page):
    text = page.read_text()
    assert set(re.findall(r"\bort_(?!gpu_)[a-z_]+\b", text)) <= {*KEYS, "ort_gpu", "ort_source"}
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_manual_names_just_the_examples_that_tests_take():
    """Some of those tests are slow or need the lab, so a lost name is reported here first."""
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    taken = set(re.findall(r'\bexample\("([\w-]+)"\)', tests))
    for name in sorted(taken):
        assert example(name)
    manual = "".join(page.read_text() for page in PAGES)
    assert set(re.findall(r"^<!-- example: (\S+) -->", manual, re.M)) == taken


def test_the_described_host_in_the_docs_gets_a_plan(tmp_path):
    (tmp_path / "hosts.json").write_text(example("described-hosts"))
    result = CliRunner().invoke(main, ["plan", "--hosts", str(tmp_path / "hosts.json"), "--json"])
    assert json.loads(result.stdout)["hosts"][0]["ok"]


G5G = {"os": "amzn", "os_version": "2023", "arch": "aarch64", "gpus": ["7.5"]}
ORIN = {"os_version": "22.04", "arch": "aarch64", "driver": None, "gpus": ["8.7"], "l4t": "36.4.3"}


def test_the_plan_that_the_builds_page_shows(tmp_path, monkeypatch):
    command, *shown = example("build-plan").splitlines()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "g5g.json").write_text(json.dumps(H100 | G5G | {"name": "g5g"}))
    lines = iter(CliRunner().invoke(main, shlex.split(command)[2:]).stdout.splitlines())
    for expected in shown:
        assert any(line.startswith(expected.removesuffix("...")) for line in lines), expected


def shown_commands():
    for page in PAGES:
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
            for command in line.split(" && "):
                if (words := shlex.split(command, comments=True))[:1] == ["ort-gpu"]:
                    yield words[1:]


@pytest.mark.parametrize("words", list(shown_commands()), ids=" ".join)
def test_each_command_that_is_shown_is_understood(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.log").touch()
    (tmp_path / "hosts.json").touch()
    command = main
    while isinstance(command, click.Group):
        name, *words = words
        command = command.get_command(click.Context(command), name)
    assert not command.make_context(name, words).args


@pytest.mark.parametrize(
    ("name", "host", "majors"),
    [
        ("cloud", {}, [13]),
        ("graviton", G5G, [13]),
        ("jetson", ORIN, [12]),
        ("side_by_side", {}, [11, 12, 13]),
    ],
)
def test_each_example_fleet_gets_a_plan(name, host, majors):
    settings = parse_settings(runpy.run_path(str(ROOT / f"group_data/{name}.py")))
    plan = plan_host(described(**host), settings, thorough=False)
    assert plan.ok
    assert [stack.spec.cuda.version.major for stack in plan.stacks] == majors


@pytest.mark.parametrize("inventory", sorted(ROOT.glob("inventories/*.py")), ids=lambda p: p.stem)
def test_example_settings_are_valid_and_require_a_gpu(inventory, tmp_path, monkeypatch):
    (tmp_path / "bundle").mkdir()
    monkeypatch.chdir(tmp_path)
    settings = parse_settings(runpy.run_path(str(ROOT / "group_data" / inventory.name)))
    assert all(stack.require_gpu for stack in settings.stacks)


def test_init_writes_the_checkouts_own_files_and_changes_none(tmp_path):
    (tmp_path / "config.py").write_text("# mine")
    assert CliRunner().invoke(main, ["init", str(tmp_path)]).exit_code == 0
    assert (tmp_path / "config.py").read_text() == "# mine"
    for path in [ROOT / "inventory.py", *ROOT.glob("deploys/*.py"), *ROOT.glob("facts/*.py")]:
        assert (tmp_path / path.relative_to(ROOT)).read_text() == path.read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    assert CliRunner().invoke(main, [command, "--help"]).stdout.startswith("Usage:")
