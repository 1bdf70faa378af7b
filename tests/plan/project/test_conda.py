"""conda's and pixi's packages are replaced by their counterparts on the index, or refused."""

import pytest
from packaging.version import Version

from pyinfra_ort_gpu.plan.packages.indexes import indexes_for
from tests.plan.hosts import errors, versions
from tests.plan.project.projects import package, read, saved, stock
from tests.plan.shelf import locked, said


@pytest.mark.parametrize(
    ("python", "minors"),
    [
        ("python=3.11", [11]),
        ("python==3.11.4=h1_0", [11]),
        ("python>=3.11, <3.12", [11]),
        ("a::python 3.11.*", [11]),
        ("python=3.9|3.11", [9, 11]),
        ("python 3.9.*|>=3.13", [9, 13, 14]),
        ("python[version='>=3.10,<3.12', build=*_cpython]", [10, 11]),
        ("python >=3.10,<3.12 *_cpython", [10, 11]),
        ("python>=3.13=*_cp313", [13, 14]),
    ],
)
def test_an_environment_gives_its_python(tmp_path, python, minors):
    found = read(saved(tmp_path, "environment.yaml", f"dependencies:\n- {python}\n"))
    assert [n for n in range(8, 15) if found.python.allows(Version(f"3.{n}.0"))] == minors


def test_conda_packages_keep_their_pins_unless_pip_has_its_own(tmp_path):
    conda = ["pytorch::pytorch=2.0.1=py3.10_0", "pytorch-cuda=11.8", "gxx_linux-64", "openssl=3"]
    conda += ["numpy=1.24", "Pillow>=9,<10", "opencv==4.6.0", "onnxruntime=1.16.3", "pip"]
    text = f"dependencies: {[*conda, {'pip': ['numpy==1.26.4', 'pillow']}]}"
    found = read(saved(tmp_path, "environment.yml", text))
    assert found.lines == (
        *("numpy==1.26.4", "pillow"),
        *("torch==2.0.1.*", "pillow>=9,<10", "opencv-python-headless==4.6.0.*"),
    )
    assert (found.cpu.named, found.notes) == (Version("1.16.3"), ())


def test_an_unknown_package_is_refused_with_requirements_that_work(shelf, tmp_path):
    stock(shelf, tqdm="12", rare="12", base="1")
    text = "dependencies: [python=3.11, ffmpeg, rare=1, tqdm=1, {pip: [base]}]"
    plan = shelf.plan(saved(tmp_path, "environment.yml", text))
    assert errors(plan) == {"bad-setting"}
    advice, lines = plan.findings[0].remedy.split("\n", 1)
    assert ("ffmpeg, rare" in said(plan), 'ort_python = "3.11"' in advice) == (True, True)
    found = locked(shelf.plan(saved(tmp_path, "r.txt", lines.replace("# rare", "rare"))))
    assert [found[name] for name in ("tqdm", "rare", "base")] == [*"111"]


PIXI = """
[tool.pixi.dependencies]
python = "==3.11"
numpy = "<2"
[tool.pixi.pypi-dependencies]
tqdm = "*"
[tool.pixi.target.win-64.dependencies]
unknown = "*"
[tool.pixi.feature.serve.pypi-dependencies]
server = { version = "==1" }
app = { path = ".", editable = true }
[tool.pixi.environments]
prod = ["serve"]
"""


def test_pixis_tables_are_taken_whole(shelf, tmp_path):
    stock(shelf, numpy="12", tqdm="1", server="12", base="1")
    app = package(tmp_path / "app", ["base"], PIXI)
    names = ("app", "base", "numpy", "tqdm", "server")
    plan = shelf.plan(app)
    assert (versions(plan)[1], [*map(locked(plan).get, names)]) == ("3.11", [None, *"111", None])
    assert [*map(locked(shelf.plan(app, extras=["prod"])).get, names)] == [*"11111"]
    alone = saved(tmp_path, "alone/pixi.toml", PIXI.replace("tool.pixi.", ""))
    assert read(alone.parent).lines == ("tqdm", "numpy<2")
    saved(app, "pixi.lock", "")
    assert "pixi workspace export" in said(shelf.plan(app))


@pytest.mark.parametrize("scope", ["", "workspace.", "project.", "feature.serve."])
def test_pixis_indexes_count_wherever_they_are_named(tmp_path, scope):
    text = f"""
    [{scope}pypi-options]
    extra-index-urls = ["https://ours.invalid/simple"]
    [feature.serve.pypi-dependencies]
    special = "*"
    [feature.other.pypi-options]
    index-url = "https://other.invalid/simple"
    """
    found = read(saved(tmp_path, "pixi.toml", text), "serve")
    assert indexes_for(None, found.lines, found.config).first == ("https://ours.invalid/simple",)


def test_pixis_conda_pin_holds_within_the_projects_range(shelf, tmp_path):
    stock(shelf, numpy="12")
    app = package(tmp_path / "app", ["numpy>=1"], '[tool.pixi.dependencies]\nnumpy = "1.*"')
    assert locked(shelf.plan(app))["numpy"] == "1"
