"""Remedies fit the place where they will be pasted."""

import io
import os
import re
import subprocess
import venv

import pytest

from pyinfra_ort_gpu.explain import explain_stream, explain_text
from pyinfra_ort_gpu.explain.place import COMPONENTS, Place
from pyinfra_ort_gpu.explain.rules.tables import RULES, load
from pyinfra_ort_gpu.explain.wording import fill_template

CPU_BUILD = "Specified provider 'CUDAExecutionProvider' is not in available provider names"
NO_CUBLAS = "libonnxruntime_providers_cuda.so with error: libcublas.so.12 not found"
CLUES = load("clues")
TAGS = [
    *("unisolated", "native_on_arm", "withdrawn"),
    *(tag for group in ("tool", "board", "system", "gpu", "inside") for tag in CLUES[group]),
]


def frame(prefix, python="3.12", package="onnxruntime"):
    return f'  File "{prefix}/lib/python{python}/site-packages/{package}/api.py", line 7, in run\n'


def remedy(log, tool=None):
    return explain_stream(io.BytesIO(log.encode()), tool)[0].remedy


def test_every_wording_fills_in_and_its_commands_parse():
    values = dict.fromkeys(("library", "number", "majors"), "7") | {
        "version": "12.4",
        "tensorrt": "10",
    }
    places = [({tag, *(k for k, v in CLUES["also"].items() if tag in v)}, "") for tag in TAGS]
    places += [(set(), component) for component in (*COMPONENTS, "example")]
    texts = {
        fill_template(text, values | {"component": component}, Place(frozenset(tags), {}))
        for rule in RULES
        for text in (rule.message, rule.remedy)
        for tags, component in places
    }
    assert not [
        text
        for text in texts
        if re.search(r"(?<!\$)\{\w+[|:}]|\^[a-z]|[^.]\.\.( |$)", text.replace("^uv", ""))
    ]
    commands = {each for text in texts for each in re.findall("`([^`]+)`", text)}
    script = "\n".join(each for each in commands if not re.match(r"[\w.:]+\(", each))
    assert subprocess.run(["sh", "-n"], input=script, text=True).returncode == 0
    assert not [
        each
        for each in commands
        if re.search(r"install .*onnxruntime-gpu(?![=>])", each.split("&&")[-1])
        and "uninstall" not in each.split("&&")[-1].split(";")[0]
    ]


@pytest.mark.parametrize(
    ("clue", "says"),
    [
        ("WARN ort::execution_providers:", "cargo add"),
        ("at Microsoft.ML.OnnxRuntime.SessionOptions", "dotnet add package"),
        ("ai.onnxruntime.OrtException", "onnxruntime_gpu"),
        ("/app/node_modules/onnxruntime-node/dist", "npm rebuild"),
        ("github.com/yalue/onnxruntime_go", "GPU build of the ONNX Runtime library"),
        ("an instance of 'Ort::Exception'", "GPU build of the ONNX Runtime library"),
    ],
)
def test_other_languages_get_no_python_commands(clue, says):
    cpu = remedy(f"{clue}\nCUDA execution provider is not enabled in this build")
    missing = remedy(f"{clue}\n{NO_CUBLAS}")
    assert says in cpu
    assert "cuda-libraries-12-8 libcudnn9-cuda-12" in missing
    assert not re.search("pip|python", cpu + missing)


@pytest.mark.parametrize(
    ("log", "says"),
    [
        (frame("/srv/v", "3.10"), "/srv/v/bin/python -m pip install 'onnxruntime-gpu==1.23.2'"),
        ("Using Python 3.10.12 environment\n", "'onnxruntime-gpu==1.23.2'"),
        (frame("/srv/v", "3.8"), "'onnxruntime-gpu==1.19.2'"),
        (frame("/srv/v") + "Driver Version: 470.57\n", "'onnxruntime-gpu==1.18.1' 'numpy<2'"),
        (frame("/srv/v") + "GeForce GTX 970\n", "'onnxruntime-gpu==1.20.2'"),
        (frame("/srv/v") + "GeForce RTX 5090\n", "for CUDA 13"),
        (frame("/srv/v") + "torch 2.11.0+cu130\n", "for CUDA 13"),
        (frame("/srv/v") + "/root/.cache/uv/x\n", "uv pip install --python /srv/v/bin/python"),
        (frame("/opt/conda/envs/a"), "conda install -p /opt/conda/envs/a -c conda-forge"),
        (frame("/m/micromamba/envs/a"), "micromamba install -p /m/micromamba/envs/a"),
        (frame("/usr/local", "3.11"), "`python3.11 -m pip uninstall"),
        (frame("/srv/ort/default/generations/2"), "deploy"),
        ("Linux 5.15.148-tegra\n", "JetPack"),
        ("", "'onnxruntime-gpu>=1.19.0,<=1.26.0'"),
    ],
)
def test_the_installer_and_the_release_follow_the_log(log, says):
    assert says in remedy(log + CPU_BUILD)


def test_a_system_python_is_not_sent_to_a_fix_that_refuses_it():
    assert "--fix" in remedy(frame("/srv/v") + NO_CUBLAS)
    assert "--fix" not in remedy(frame("/usr") + NO_CUBLAS)


def test_system_packages_follow_the_distro():
    log = "libz.so.1: cannot open shared object file"
    assert remedy(f"5.14.0-427.el9_4\n{log}") == "Run `sudo dnf install zlib`."
    assert remedy(f"Ubuntu 24.04\n{log}") == "Run `sudo apt-get install zlib1g`."


def test_an_environment_on_this_machine_shows_its_installer(tmp_path, monkeypatch):
    (tmp_path / "pyvenv.cfg").write_text("home = /usr/bin\nuv = 0.9.0\n")
    assert "uv pip" in remedy(frame(tmp_path) + CPU_BUILD)
    assert "uv pip" not in remedy(CPU_BUILD)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    assert "uv pip" in remedy(CPU_BUILD)
    assert "uv pip" not in remedy(frame("/elsewhere") + CPU_BUILD)
    assert "uv pip" not in remedy(CPU_BUILD, "pip")


@pytest.mark.parametrize(
    ("package", "who", "says"),
    [
        ("onnxruntime", "ONNX Runtime", "onnxruntime-gpu"),
        ("torch", "PyTorch", "download.pytorch.org"),
        ("faster_whisper", "CTranslate2", "build of CTranslate2"),
        ("mmcv", "the package mmcv", "build of the package mmcv"),
    ],
)
def test_the_last_frame_is_the_component_that_failed(package, who, says):
    log = (
        frame("/v", package="cupy") + frame("/v", package=package) + "no kernel image is available"
    )
    (finding,) = explain_text(log)
    assert who.lower() in finding.message.lower()
    assert says in finding.remedy
    assert ("onnxruntime" in finding.remedy) == (package == "onnxruntime")


@pytest.mark.parametrize("prefix", ["/srv/my app", "/srv/$HOME", "/srv/a;b", "C:/v"])
def test_a_path_that_a_shell_would_misread_is_left_out(prefix):
    assert "`python -m pip" in remedy(frame(prefix + "/v") + CPU_BUILD)


def test_the_export_finds_the_wheels_folders(tmp_path):
    venv.create(tmp_path, symlinks=True)
    folder = next(tmp_path.glob("lib/*/site-packages")) / "nvidia/cudnn/lib"
    folder.mkdir(parents=True)
    (export,) = re.findall("`(export [^`]+)`", remedy(f"{folder}/{NO_CUBLAS}"))
    result = subprocess.run(
        ["sh", "-c", export + '; echo "$LD_LIBRARY_PATH"'],
        env={"PATH": os.defpath, "LD_LIBRARY_PATH": "/before"},
        capture_output=True,
        text=True,
    )
    assert result.stdout == f"{folder}:/before\n"


def test_an_earlier_warning_is_not_blamed():
    warning = "/v/lib/python3.12/site-packages/torch/a.py:7: UserWarning: old\n  warnings.warn(\n"
    (finding,) = explain_text(warning + "libcudnn.so.9: cannot open shared object file")
    assert "PyTorch" not in finding.message


def test_a_component_that_the_line_names_is_the_one_that_failed():
    assert "download.pytorch.org" in remedy("no kernel image is available to PyTorch")
    assert "download.pytorch.org" not in remedy("PyTorch is up\nno kernel image is available")
    assert "download.pytorch.org" not in remedy("/envs/PyTorch/a: no kernel image is available")


@pytest.mark.parametrize(
    ("path", "python"),
    [
        (r"D:\app\.venv\Lib\site-packages\a.py", r"D:\app\.venv\Scripts\python.exe"),
        (r"c:\app\embedded\lib\site-packages\a.py", r"c:\app\embedded\python.exe"),
        (r"D:\my app\a.py", "python"),
    ],
)
def test_windows_shows_by_any_path(path, python):
    text = remedy(f'File "{path}"\n{CPU_BUILD}')
    assert f"`{python} -m pip install" in text
    assert "--fix" not in text


@pytest.mark.parametrize(
    ("clue", "says"),
    [
        (frame("/home/me/.cache/pypoetry/virtualenvs/app-py3.12"), "poetry add"),
        (frame("/nix/store/0a1b-python3-3.12.8-env"), "cudaSupport"),
        ("loaded /opt/app/lib/libonnxruntime.so.1\n", "ONNX Runtime library|NVIDIA's repository"),
    ],
)
@pytest.mark.parametrize("error", [CPU_BUILD, NO_CUBLAS, "cuDNN is unavailable"])
def test_poetry_nix_and_native_programs_get_no_pip_commands(clue, says, error):
    text = remedy(clue + error)
    assert "pip" not in text
    assert re.search(says, text)


@pytest.mark.parametrize("tool", ["poetry", "nix"])
def test_no_rule_has_pip_change_an_environment_of_poetry_or_nix(tool):
    values = dict.fromkeys(("library", "number", "majors", "tensorrt"), "7") | {"version": "12.4"}
    texts = [fill_template(rule.remedy, values, Place(frozenset({tool}), {})) for rule in RULES]
    assert not [text for text in texts if re.search("-m pip (un)?install", text)]
