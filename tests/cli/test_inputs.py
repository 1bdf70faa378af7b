"""No cause outside the tool ends a command in a traceback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyinfra_ort_gpu.cli import main
from pyinfra_ort_gpu.cli.fleet import data_options
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.support.secrets import learn
from tests.plan.hosts import H100

PLAN = ("plan", "--hosts", "hosts.json")
PATHS = ("locks", "bundle", "model", "requirements", "wheel", "index_url", "wheel_mirror")
PATHS += ("build_source", "c_api", "prefix", "python", "cuda_home")
PROGRAM = Path(sys.executable).with_name("ort-gpu")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hosts.json").write_text(json.dumps(H100))


def refused(*words, **options):
    """What a command says as it fails."""
    result = CliRunner().invoke(main, words, catch_exceptions=False, **options)
    assert result.exit_code in (1, 2)
    assert "internal-error" not in result.output
    assert len(result.output) < 2000
    return " ".join(result.output.split())


@pytest.mark.parametrize("depth", [30, 900, 100_000])
def test_deep_nesting_is_refused(depth):
    deep = "[" * depth + "]" * depth
    assert "more than 20 levels" in refused(*PLAN, "--data", f"ort_stacks={deep}")
    Path("hosts.json").write_text(f'{{"os": {deep}}}')
    assert "more than 20 levels" in refused(*PLAN)


def test_config_py_refuses_data_that_would_crash_pyinfra():
    assert CliRunner().invoke(main, ["init"]).exit_code == 0
    words = ["inventory.py", "deploys/verify.py", "--dry", "--data", "ort_gpus=" + "[" * 50_000]
    done = subprocess.run([PROGRAM.with_name("pyinfra"), *words], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("ort_gpus is nested more than 20 levels deep.\n")


def test_a_value_that_holds_itself_is_refused():
    endless = []
    endless += [endless, endless]
    with pytest.raises(FindingError, match="ort_gpus is"):
        parse_settings({"ort_gpus": endless})


def test_huge_inputs_are_refused():
    assert "larger than 32 MB" in refused("plan", "--hosts", "/dev/zero")
    assert "larger than 1 MB" in refused(*PLAN, "--data", f"ort_version={'1' * (2 << 20)}")
    assert "File name too long" in refused(*PLAN, "--data", f"ort_model={'a' * 5000}")


@pytest.mark.parametrize("key", [f"ort_{name}" for name in PATHS])
def test_an_unknown_users_home_in_a_setting(key):
    assert "bad-setting" in refused(*PLAN, "--data", f"{key}=~nouser/a")


def test_an_unknown_users_home_in_an_option_or_a_variable():
    assert "~nouser/a" in refused("catalog", "refresh", "--index-url", "~nouser/a")
    assert "~nouser/a" in refused(*PLAN, env={"ORT_GPU_CACHE": "~nouser/a"})


def test_a_lock_folder_that_cannot_be_used_is_named_in_json_too():
    Path("file").touch()
    said = json.loads(
        CliRunner().invoke(main, [*PLAN, "--json", "--data", "ort_locks=file"]).stdout
    )
    (finding,) = said["findings"]
    assert (finding["code"], "Not a directory" in finding["message"]) == ("controller-fault", True)


@pytest.mark.parametrize("words", [("--help",), (*PLAN, "--json")])
def test_output_to_a_full_disk(words):
    with open("/dev/full", "w") as full:
        done = subprocess.run([PROGRAM, *words], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.split()[:2]) == (1, ["error", "[disk-full]"])
    assert len(done.stderr.splitlines()) == 2


def test_complaints_about_usage_quote_no_password():
    assert "sesame" not in refused(*PLAN, "--data", "https://me:open sesame@index.example/")
    Path("inventory.py").write_text('hosts = [("a", {"ssh_password": "sesame" "b": 1})]')
    done = subprocess.run([PROGRAM, "plan", "inventory.py"], capture_output=True, text=True)
    assert (done.returncode, "line 1" in done.stderr, "sesame" in done.stderr) == (2, True, False)


def test_printed_options_give_a_shell_the_same_data_and_hold_no_secret():
    data = {"ort_cudnn": "9.10", "ort_gpus": [0], "ort_on_switch": "echo 'a b'"}
    data |= {"ort_index_url": 'https://me:a"sesame@index.example/', "_sudo_password": "sesame"}
    learn(data)
    command = f"printf '%s\\n' {' '.join(data_options(data))}"
    assert "sesame" not in command
    variables = os.environ | {"ORT_GPU_SUDO_PASSWORD": "x y"}
    assert subprocess.check_output(["sh", "-c", command], env=variables, text=True).splitlines()[
        1::2
    ] == [
        "ort_cudnn=9.10",
        "ort_gpus=[0]",
        "ort_on_switch=echo 'a b'",
        "ort_index_url=https://index.example/",
        "_sudo_password=x y",
    ]
