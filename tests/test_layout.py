"""The source's layout."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pyinfra_ort_gpu.findings import CODES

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


def test_each_part_imports_only_those_above_it_in_the_architecture_table():
    page = (ROOT / "docs/contributing.md").read_text().partition("## Tests")[0]
    cells = re.findall(r"^\| (`.*?) \|", page, re.M)
    order = re.findall(r"`(\w+)(?:\.py|/)`", " ".join(cells))
    paths = [path for path in SOURCE.rglob("*.py") if path != SOURCE / "__init__.py"]
    parts = {path: path.relative_to(SOURCE).parts[0].removesuffix(".py") for path in paths}
    assert sorted(order) == sorted({*parts.values()})
    for path, part in parts.items():
        assert set(imported_parts(path)) <= set(order[: order.index(part)]), path


def loaded_by(module):
    check = f"import sys, pyinfra_ort_gpu.{module}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", check], text=True).split())


def test_a_run_that_changes_nothing_imports_no_http_client():
    for module in ("deploys", "lock.requirements"):
        assert not {"requests", "elftools", "uv"} & loaded_by(module)


def test_the_resolver_imports_nothing_that_does_io():
    assert not {"pyinfra", "requests", "gevent", "uv"} & loaded_by("resolve")


@pytest.mark.parametrize("path", sorted(SOURCE.glob("onhost/**/*.py")), ids=lambda path: path.stem)
def test_code_for_hosts_is_python_3_6_and_uses_known_codes(path):
    text = path.read_text()
    ast.parse(text, feature_version=(3, 6))
    assert "from __future__" not in text
    assert set(re.findall(r'(?:finding|Error)\(\s*"([a-z]+-[a-z-]+)",', text)) <= set(CODES)
