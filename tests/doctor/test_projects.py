"""Real projects with real wheels: a fix outlasts the project's next step, or says that it will not.

Where it says so, its edit is made, and the next step must then leave the environment working.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
TOOLS = Path(sys.executable).parent
CPU = "onnxruntime==1.26.0"
GPU = "onnxruntime-gpu==1.26.0"
NEEDS_CPU = "magika"  # a small package that requires the CPU wheel


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.environment = folder / ".venv"
        self.variables = {k: v for k, v in os.environ.items() if k != "VIRTUAL_ENV"}
        self.variables |= {
            "PATH": f"{os.environ['PATH']}:{TOOLS}",
            "UV_PYTHON": sys.executable,
            "POETRY_VIRTUALENVS_PATH": str(folder.parent / "poetry"),
        }

    def sh(self, command, check=True):
        where = {"cwd": self.folder, "env": self.variables}
        result = subprocess.run(command, shell=True, capture_output=True, text=True, **where)
        print("$", command, result.stdout[-3000:], result.stderr[-3000:], sep="\n")
        assert result.returncode == 0 or not check
        return result

    def declare(self, *dependencies, more=""):
        (self.folder / "pyproject.toml").write_text(
            '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11,<3.14"\n'
            f"dependencies = {json.dumps(dependencies)}\n{more}"
        )

    def doctor(self, options=""):
        command = f"{TOOLS}/ort-gpu doctor --python {self.environment} --json {options}"
        result = self.sh(f"{command} --data ort_require_gpu=false", check=False)
        return result.returncode, json.loads(result.stdout)["hosts"][0]


def by_pip(project, *lines):
    (project.folder / "requirements.txt").write_text("\n".join(lines))
    project.sh(f"{sys.executable} -m venv .venv")
    return ".venv/bin/pip install --no-compile -r requirements.txt"


def by_poetry(project, *dependencies):
    project.declare(*dependencies, more="[tool.poetry]\npackage-mode = false\n")
    project.sh("uv venv ../tool && uv pip install -p ../tool poetry")
    (project.folder / "../bin").mkdir()
    (project.folder / "../bin/poetry").symlink_to(project.folder / "../tool/bin/poetry")
    project.variables["PATH"] += f":{project.folder.parent}/bin"
    project.sh(f"poetry env use {os.path.realpath(sys.executable)}")
    project.environment = project.sh("poetry env info --path").stdout.strip()
    return "poetry sync"


def by_conda(project, *specs):
    if not shutil.which("micromamba"):
        pytest.skip("this machine has no micromamba")
    project.sh(f"micromamba create -qy -p ./.venv -c conda-forge python=3.11 {' '.join(specs)}")
    return "micromamba install -qy -p ./.venv -c conda-forge scipy"


def uv_names_the_cpu_package(project):
    project.declare(CPU)
    return "uv run python -V"


def uv_gets_it_through_a_package(project):
    project.declare(NEEDS_CPU, more="[tool.uv]\npackage = false\n")
    return "uv sync"


def uv_has_an_extra_without_libraries(project):
    project.declare(more=f'[project.optional-dependencies]\ngpu = ["{GPU}"]\n')
    return "uv sync --extra gpu"


def pip_names_the_cpu_package(project):
    return by_pip(project, CPU)


def pip_gets_it_through_a_package(project):
    return by_pip(project, NEEDS_CPU)


def pip_lacks_libraries(project):
    return by_pip(project, GPU)


def poetry_names_the_cpu_package(project):
    return by_poetry(project, CPU)


def poetry_gets_it_through_a_package(project):
    return by_poetry(project, NEEDS_CPU)


def conda_has_a_wheel_without_libraries(project):
    step = by_conda(project, "numpy")
    project.sh(f"uv pip install -p .venv {GPU}")
    return step


def conda_has_its_own_cpu_build(project):
    by_conda(project)
    return "micromamba install -qy -p ./.venv -c conda-forge onnxruntime"


LASTING = [
    uv_names_the_cpu_package,
    uv_gets_it_through_a_package,
    uv_has_an_extra_without_libraries,
    pip_gets_it_through_a_package,
    pip_lacks_libraries,
    conda_has_a_wheel_without_libraries,
]
TEMPORARY = [
    pip_names_the_cpu_package,
    poetry_names_the_cpu_package,
    poetry_gets_it_through_a_package,
    conda_has_its_own_cpu_build,
]


@pytest.mark.parametrize("make", LASTING + TEMPORARY)
def test_a_fix_lasts_or_gives_the_edit_that_makes_it_last(tmp_path, make):
    project = Project(tmp_path / "app")
    project.folder.mkdir()
    next_step = make(project)
    project.sh(next_step)

    status, host = project.doctor("--fix -y")
    fix = host["fix"]
    assert (status, fix["status"]) == ((0, "mended") if make in LASTING else (1, "temporary"))
    assert host["status"] in ("staged", "verified")
    if make in TEMPORARY:
        assert project.doctor("--fix")[0] == 1
    for finding in fix["findings"]:
        assert finding["code"] == "not-lasting"
        edit = re.fullmatch(r"In (.*), take out onnxruntime, and add (.*)\.", finding["remedy"])
        if edit:
            Path(edit[1]).write_text(edit[2].replace(", ", "\n"))
        else:
            project.sh(finding["remedy"])

    project.sh(next_step)
    status, host = project.doctor("--fix")
    assert (status, host["fix"]["status"], host["fix"]["findings"]) == (0, "needless", [])
    shutil.rmtree(tmp_path)
