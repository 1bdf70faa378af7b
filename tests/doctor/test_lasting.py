"""What a project's files would undo of a repair, and the change that a uv project gets."""

import base64
from types import SimpleNamespace

import pytest
from packaging.version import Version

from pyinfra_ort_gpu.doctor.fix import replaced
from pyinfra_ort_gpu.doctor.fix.lasting import without_change
from pyinfra_ort_gpu.doctor.project.lasting import Repaired, differences, threats
from pyinfra_ort_gpu.doctor.project.listings import read_listings
from pyinfra_ort_gpu.doctor.project.uv import plan_uv_change
from tests.doctor.scene import Scene, installed

PINS = "onnxruntime-gpu==1.26.0, nvidia-cudnn-cu12==9.1"
SWAP = f"take out onnxruntime, and add {PINS}."
HERE = 'sys_platform == "linux" and platform_machine == "x86_64"'
ELSEWHERE = "sys_platform != 'linux' or platform_machine != 'x86_64'"


class Repair:
    """The CPU package is replaced by the GPU's, in an environment with these project files."""

    def __init__(self, files, installer="pip", requires=(), alias=None):
        scene = Scene()
        scene.more["tools"] = {"uv": "uv", "pip": "pip"}
        scene.distributions[0] = installed("onnxruntime", "1.22.0", installer=installer)
        scene.distributions.append(installed("tool", "1", requires=[*requires]))
        self.case = scene.case
        versions = {"onnxruntime-gpu": Version("1.26.0"), "nvidia-cudnn-cu12": Version("9.1")}
        outgoing = self.case.environment.distributions[:1]
        self.repaired = Repaired(versions, outgoing, alias and Version(alias), 12)
        contents = {n: t if isinstance(t, bytes) else t.encode() for n, t in files.items()}
        self.files = {f"/app/{n}": base64.b64encode(c).decode() for n, c in contents.items()}
        self.listings = read_listings(self.files, self.case.environment)

    @property
    def remedies(self):
        return [finding.remedy for finding in threats(self.case, self.listings, self.repaired)]

    @property
    def uv_change(self):
        (difference,) = differences(self.listings, self.repaired)
        return plan_uv_change(difference, self.case.environment, self.files)


@pytest.mark.parametrize(
    "text",
    [
        "numpy\nonnxruntime",
        "-i https://index.example\r\nONNXRuntime >= 1.2  # for the CPU\r\n",
        "onnxruntime==1.22.0 \\\n    --hash=sha256:00",
        "onnxruntime\r\n".encode("utf-16"),
        "onnxruntime".encode("utf-8-sig"),
    ],
)
def test_a_requirements_file_that_names_the_cpu_package(text):
    assert Repair({"requirements.txt": text}).remedies == [f"In /app/requirements.txt, {SWAP}"]


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"requirements.txt": "tool\n# onnxruntime\nonnxruntime-gpu>=1.20"},
        {"requirements.txt": "tool\nonnxruntime; sys_platform == 'darwin'"},
        {"requirements.txt": "onnxruntime\nanother\nproject\naltogether"},
        {"pyproject.toml": "not TOML", "environment.yml": "[", "poetry.lock": ""},
    ],
)
def test_files_that_undo_nothing(files):
    assert Repair(files).remedies == []


def test_other_files_that_undo_it():
    (remedy,) = Repair({"requirements.txt": "onnxruntime-gpu<1.20"}).remedies
    assert remedy.endswith(f"take out onnxruntime-gpu, and add {PINS}.")
    (remedy,) = Repair({"requirements.txt": "# made by uv pip compile\ntool==1"}).remedies
    assert remedy == f"In the source of /app/requirements.txt, add {PINS}."
    conda = "dependencies:\n- python=3.11\n- pip:\n  - onnxruntime"
    assert Repair({"environment.yml": conda}).remedies == [f"In /app/environment.yml, {SWAP}"]


def test_without_files_the_installer_and_the_packages_tell():
    assert "in the project's folder" in Repair({}, "Poetry 2.5.3").remedies[0]
    assert "'onnxruntime=*=*cuda*' 'cuda-version<13'" in Repair({}, "conda").remedies[0]
    assert "--no-deps" in Repair({}, requires=["onnxruntime==1.22.0"]).remedies[0]
    assert Repair({}, requires=["onnxruntime>=1.14"]).remedies == []


@pytest.mark.parametrize("installer", ["conda", "Poetry 2.5.3"])
def test_a_second_fix_is_temporary_until_the_old_installer_has_a_build_that_works(installer):
    first = Repair({}, installer)
    text = replaced.to_text(first.repaired.outgoing)
    no_project = SimpleNamespace(call=lambda *_: {})

    def again(installed_by, text=text):
        scene = Scene("1.26.0")
        scene.more = {"tools": {"uv": "uv", "pip": "pip"}, "replaced": text}
        scene.distributions[0]["installer"] = installed_by
        return without_change(no_project, scene.case, None)

    assert again("uv").status == "temporary"
    assert [finding.remedy for finding in again("uv").findings] == first.remedies
    assert again(installer).status == again("uv", text="[{}]").status == "needless"


def test_poetry_locks_a_cpu_package_that_it_cannot_leave_out_at_the_gpus_release():
    lock = (
        '[[package]]\nname = "tool"\nversion = "1"\ndependencies = {onnxruntime = "*"}\n'
        '[[package]]\nname = "onnxruntime"\nversion = "1.22.0"\n'
    )
    (remedy,) = Repair({"poetry.lock": lock, "pyproject.toml": ""}, alias="1.26.0").remedies
    assert remedy.startswith("cd /app && poetry add --lock ")
    assert remedy.endswith(" nvidia-cudnn-cu12==9.1 onnxruntime==1.26.0")


def uv_project(pyproject, edges='dependencies = [{name = "tool"}]'):
    lock = f"""
        [[package]]
        name = "app"
        source = {{virtual = "."}}
        {edges}
        [[package]]
        name = "tool"
        version = "1"
        source = {{registry = "r"}}
        dependencies = [{{name = "onnxruntime"}}]
        [[package]]
        name = "onnxruntime"
        version = "1.22.0"
        source = {{registry = "r"}}
    """
    project = '[project]\nrequires-python = ">=3.11"\n'
    return Repair({"uv.lock": lock, "pyproject.toml": project + pyproject})


def test_in_a_uv_project_other_platforms_keep_the_cpu_package():
    direct = uv_project('dependencies = ["onnxruntime<2"]', 'dependencies = [{name="onnxruntime"}]')
    remove, keep, add, _ = (command[1:-2] for command in direct.uv_change.request["commands"])
    assert remove == ["remove", "--frozen", "onnxruntime"]
    assert keep[2:] == [f"onnxruntime<2; {ELSEWHERE}".replace("'", '"')]
    assert add[2:] == ["--marker", HERE, *PINS.split(", ")]
    assert direct.uv_change.request["new_pyproject"] is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# mine", "# mine\n[tool.uv]\noverride-dependencies = [{}]\n"),
        ("[tool.uv]  # mine\n", "[tool.uv]  # mine\noverride-dependencies = [{}]\n"),
        ("[tool.uv]\noverride-dependencies = ['a']", "\noverride-dependencies = [{}, 'a']"),
    ],
)
def test_a_packages_need_of_the_cpu_wheel_is_overridden(old, new):
    text = uv_project(old).uv_change.request["new_pyproject"]
    assert text.endswith(new.format(f'"onnxruntime; {ELSEWHERE}"'))


def test_a_project_that_chooses_by_extras_is_left_to_its_user():
    repair = uv_project('[project.optional-dependencies]\ncpu = ["onnxruntime"]')
    assert repair.uv_change is None
    assert repair.remedies[0].startswith(f"In /app/pyproject.toml, {SWAP}")
