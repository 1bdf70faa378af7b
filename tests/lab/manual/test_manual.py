"""The manual's examples, run as they are written, against a lab host."""

import configparser
import subprocess
import sys
from pathlib import Path

import pytest

from lab import finish
from tests.lab.stacks import (
    INFER,
    deploy,
    findings,
    manifest,
    serves,
    settings,
    succeeded,
)
from tests.manual import example


@pytest.fixture
def shell(lab, tmp_path):
    def run(script, folder=tmp_path):
        variables = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(tmp_path)}
        variables["ORT_GPU_CACHE"] = str(lab.cache)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            ["sh", "-ec", script], cwd=folder, env=variables, text=True, **pipes
        )
        process.stdin.write("\n" * 5)  # pyinfra asks before it acts
        return succeeded(finish(process))

    return run


@pytest.mark.slow
def test_a_fleet_from_init_to_an_air_gap(lab, index, shell, tmp_path):
    host, sealed = lab.start("gpu-1"), lab.start("sealed", offline=True)
    init, hosts, *steps = example("first-fleet").splitlines()
    shell(init)
    fleet = tmp_path / "fleet"
    shell(hosts, fleet)
    group = (fleet / "inventory.py").read_text().split()[0]
    assert (fleet / f"group_data/{group}.py").exists()

    def name(host, inventory):
        row = (host.name, host.data("deploy", sudo=True) | settings(index))
        (fleet / inventory).write_text(f"{group} = [{row!r}]")

    name(host, "inventories/fleet.py")
    name(host, "inventory.py")
    shell("\n".join(steps), fleet)
    assert serves(host) == "1.32.0"
    assert "gpu-1" in (fleet / "fleet.html").read_text()

    assert "1 host: 1 ok" in shell(example("status"), fleet).stdout
    assert "Canary: gpu-1" in shell(example("rollout"), fleet).stdout

    (fleet / "own.py").write_text(example("own-deploy"))
    shell("pyinfra -y inventories/fleet.py own.py", fleet)
    assert serves(host) == "1.26.0"
    shell("pyinfra -y inventories/fleet.py deploys/ort_gpu.py --data ort_version=null", fleet)

    name(sealed, "sealed.py")
    commands = example("lock") + example("bundle")
    shell(commands.replace("INVENTORY", "sealed.py"), fleet)
    assert serves(sealed) == "1.32.0"


def test_the_service(lab, serving):
    """This runs its command alone. Opt-in tests use a real systemd."""
    unit = configparser.ConfigParser()
    unit.read_string(example("service-unit"))
    user = unit["Service"]["User"]
    serving.run(f"useradd -m {user}")
    serving.write(f"/home/{user}/myapp.py", INFER, user=user)
    started = serving.run(f"env -i {unit['Service']['ExecStart']}", user=user)
    assert started.stdout.strip() == manifest(serving)["ort"]["version"]


def test_a_newcomers_mistakes(lab, serving, tmp_path):
    succeeded(lab.ort_gpu("init", tmp_path))
    for inventory in ("inventories/fleet.py", lab.inventory(serving)):
        arguments = ("-y", inventory, "deploys/verify.py", "--limit", "typo")
        result = finish(lab.process("pyinfra", *arguments, cwd=tmp_path))
        assert (result.returncode, "no host to run on" in result.stderr) == (1, True)

    empty = lab.ort_gpu("plan", tmp_path / "inventories/fleet.py")
    assert (empty.returncode, "fleet.py has no host" in empty.stderr) == (2, True)

    no_terminal = {"user": "plain", "sudo": True, "start_new_session": True}
    assert findings(deploy(lab, serving, options=no_terminal)) == ["permission-denied"]

    typo = deploy(lab, serving, job="verify", stack="defualt")
    assert (findings(typo), "which holds default" in typo.stderr) == (["not-installed"], True)

    serving.kill()
    assert findings(deploy(lab, serving)) == ["unreachable"]
