"""The source's layout."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from pyinfra_ort_gpu.model.findings import CODES
from pyinfra_ort_gpu.onhost.agent import protocol
from pyinfra_ort_gpu.remote.code import modules_for

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/pyinfra_ort_gpu"


def imported_parts(path):
    """The package's top-level modules and sub-packages that a file imports, late imports too."""
    package = path.relative_to(SOURCE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > len(package):
            yield from (
                [node.module.partition(".")[0]] if node.module else [n.name for n in node.names]
            )


def test_each_part_imports_nothing_from_below_it_in_the_architecture_table():
    page = (ROOT / "docs/contributing.md").read_text().partition("## Tests")[0]
    cells = re.findall(r"^\| (`.*?) \|", page, re.M)
    rows = {
        part: row
        for row, cell in enumerate(cells)
        for part in re.findall(r"`(\w+)(?:\.py|/)`", cell)
    }
    paths = [path for path in SOURCE.rglob("*.py") if path != SOURCE / "__init__.py"]
    parts = {path: path.relative_to(SOURCE).parts[0].removesuffix(".py") for path in paths}
    assert set(rows) == set(parts.values())
    for path, part in parts.items():
        assert all(rows[other] <= rows[part] for other in imported_parts(path)), path


def test_planning_reaches_no_host():
    assert "pyinfra_ort_gpu.remote" not in loaded_by("plan.host")


def loaded_by(module):
    check = f"import sys, pyinfra_ort_gpu.{module}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", check], text=True).split())


def test_a_run_that_changes_nothing_imports_no_http_client():
    for module in ("deploys", "plan.project.requirements"):
        assert not {"requests", "elftools", "uv"} & loaded_by(module)


def test_no_command_imports_ssl_before_gevent_has_patched_it():
    commands = ("doctor", "history", "lock", "plan", "rollout", "status")
    assert "ssl" not in loaded_by(", pyinfra_ort_gpu.".join(f"cli.{name}" for name in commands))


def test_the_resolver_imports_nothing_that_does_io():
    assert not {"pyinfra", "requests", "gevent", "uv"} & loaded_by("plan.choose.stack")


def test_the_top_level_holds_only_public_names():
    names = {path.stem for path in SOURCE.glob("*.py")}
    assert names == {"__init__", "deploys", "facts", "inventory"}


def test_the_helpers_know_only_findings_of_the_model():
    text = "".join(path.read_text() for path in SOURCE.glob("support/*.py"))
    assert set(re.findall(r"from \.\.(\S+) import", text)) == {"model.findings"}


def test_only_a_few_modules_reach_into_pyinfra():
    documented = {"pyinfra.api", "pyinfra.api.exceptions"}
    few = ("command_line", "engine", "exit_status", "fleet_files", "patches", "transport", "visit")
    for path in set(SOURCE.rglob("*.py")) - {SOURCE / f"fleet/{name}.py" for name in few}:
        imported = re.findall(r"^ *(?:from|import) (pyinfra(?:_cli)?\b\S*)", path.read_text(), re.M)
        assert set(imported) <= documented, path


TASKS = {
    name: task
    for path in sorted(SOURCE.glob("onhost/*/protocol.py"))
    for name, task in vars(
        import_module(f"pyinfra_ort_gpu.onhost.{path.parent.name}.protocol")
    ).items()
    if isinstance(task, protocol.Task)
}


@pytest.mark.parametrize("constant", TASKS)
def test_each_task_of_the_protocol_is_served_under_its_declaration(constant):
    module, _, function = TASKS[constant].name.rpartition(".")
    text = (SOURCE / "onhost" / f"{module.replace('.', '/')}.py").read_text()
    assert f"@protocol.{constant}.served_by\ndef {function}(" in text


SENT = modules_for(*(task.module for task in TASKS.values())).keys() - {"survey", "checks-digest"}


def test_each_module_for_hosts_is_needed_by_a_task():
    paths = (path.relative_to(SOURCE) for path in SOURCE.glob("onhost/**/[!_]*.py"))
    assert {".".join(path.with_suffix("").parts) for path in paths} <= SENT


@pytest.mark.parametrize("module", sorted(SENT))
def test_code_for_hosts_is_python_3_6_and_uses_known_codes(module):
    path = SOURCE / f"{module.replace('.', '/')}.py"
    text = path.read_text()
    ast.parse(text, feature_version=(3, 6))
    assert "from __future__" not in text
    assert not re.search(r"[ \[](list|dict|tuple|set)\[", text)
    assert set(re.findall(r'(?:finding|_in_stack|Error)\(\s*"([a-z]+-[a-z-]+)",', text)) <= set(
        CODES
    )
