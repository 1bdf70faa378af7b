"""The docs, the examples and the source's layout stay true."""

import ast
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyinfra_ort_gpu.cli import COMMANDS, main
from pyinfra_ort_gpu.findings import CODES
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.settings.parse import KEYS

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/pyinfra_ort_gpu"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_lists_every_setting():
    listed = re.findall(r"^\| `(ort_\w+)`", (ROOT / "docs/settings.md").read_text(), re.M)
    assert sorted(listed) == sorted(KEYS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_in_the_docs_exist(page):
    text = page.read_text()
    assert set(re.findall(r"\bort_[a-z_]+\b", text)) <= {*KEYS, "ort_gpu", "ort_source"}
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_described_host_in_the_docs_gets_a_plan(tmp_path):
    example = re.search(r"```json\n(.*?)```", (ROOT / "docs/fleets.md").read_text(), re.S)[1]
    (tmp_path / "hosts.json").write_text(example)
    result = CliRunner().invoke(main, ["plan", "--hosts", str(tmp_path / "hosts.json"), "--json"])
    assert json.loads(result.stdout)["hosts"][0]["ok"]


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


def test_the_resolver_imports_nothing_that_does_io():
    check = "import sys, pyinfra_ort_gpu.resolve; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout
    assert "pyinfra_ort_gpu.resolve" in loaded.split()
    assert not {"pyinfra", "requests", "gevent", "uv"} & set(loaded.split())


@pytest.mark.parametrize("path", sorted(SOURCE.glob("onhost/**/*.py")), ids=lambda path: path.stem)
def test_code_for_hosts_is_python_3_6_and_uses_known_codes(path):
    text = path.read_text()
    ast.parse(text, feature_version=(3, 6))
    assert "from __future__" not in text
    assert set(re.findall(r'(?:finding|Error)\(\s*"([a-z]+-[a-z-]+)",', text)) <= set(CODES)
