"""What earlier releases made on hosts and on the controller serves without a rebuild."""

import json
import os
import subprocess
from functools import partial

import pytest

from lab import finish
from lab.lab import CHECKOUT
from tests.lab.stacks import (
    INFER,
    RELEASES,
    deploy,
    findings,
    manifest,
    serves,
    settings,
    succeeded,
)

FIRST = "227ce3b"
LATEST = "f7c1b5e"


def code_of(commit, folder):
    """The variables with which this environment's commands run that release's code."""
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        reason = f"this copy's git history lacks {commit}"
        if os.environ.get("CI"):
            pytest.fail(f"{reason}, and CI may not skip the upgrade test", pytrace=False)
        pytest.skip(reason)
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder / "src"), "ORT_GPU_CACHE": str(folder / "cache")}


def gpu_host(lab, host, **options):
    """The fact, without the free space, which changes by the second."""
    result = succeeded(lab.pyinfra(host, "--json", "fact", "facts.GpuHost", **options))
    (facts,) = json.loads(result.stdout).values()
    assert facts[host.name]["prefix"].pop("free") > 0
    return facts[host.name]


@pytest.mark.parametrize("commit", [pytest.param(FIRST, marks=pytest.mark.slow), LATEST])
def test_its_stack_rollback_lock_and_bundle_are_used_as_they_are(lab, commit, tmp_path):
    release = code_of(commit, tmp_path)
    host, sealed = lab.start("host"), lab.start("sealed", offline=True)
    locks, bundle = tmp_path / "locks", tmp_path / "bundle"
    wheels = str(lab.wheels.wheelhouse(*RELEASES))
    given = {"index_url": wheels, "version": "1.32", "locks": str(locks)}
    old = partial(deploy, lab, host, options={"env": release})
    succeeded(old(index_url=wheels, version="1.26"))
    where = "import pyinfra_ort_gpu; print(pyinfra_ort_gpu.__file__)"
    assert str(tmp_path) in finish(lab.process("python", "-c", where, env=release)).stdout
    succeeded(old(index_url=wheels, version="1.32"))
    inventory = lab.inventory(host, settings(**given))
    succeeded(lab.ort_gpu("lock", inventory, env=release))
    succeeded(lab.ort_gpu("bundle", bundle, "--locks", locks, env=release))
    written = {path: path.read_bytes() for path in locks.glob("*.toml")}
    if commit == LATEST:
        fact = gpu_host(lab, host)
        assert fact["prefix"]["stacks"][0]["verdict"].pop("check") is None  # its one new field
        assert fact == gpu_host(lab, host, env=release)

    again = succeeded(deploy(lab, host, **given))
    assert ("No changes" in again.output, findings(again, "warning")) == (True, [])
    host.write("/srv/infer.py", INFER)
    observed = succeeded(deploy(lab, host, check="python -I /srv/infer.py", **given))
    assert "mul_1.onnx asked for CPU, got CPU" in observed.output
    assert manifest(host)["generation"] == 2
    for link in ("current", "previous"):
        assert " staged " in host.run(f"/opt/ort-gpu/default/{link}/bin/ort-verify").stdout
    assert succeeded(lab.ort_gpu("lock", inventory)).stdout.startswith("kept")
    assert {path: path.read_bytes() for path in locks.glob("*.toml")} == written
    succeeded(deploy(lab, sealed, version="1.32", bundle=str(bundle)))
    assert manifest(sealed)["packages"][0]["sha256"] == manifest(host)["packages"][0]["sha256"]

    succeeded(old(job="rollback", **given))
    assert findings(succeeded(deploy(lab, host, **given)), "warning") == ["rolled-back"]
    assert (serves(host), manifest(host)["generation"]) == ("1.26.0", 1)


@pytest.mark.slow
@pytest.mark.parametrize("commit", [FIRST, LATEST])
def test_its_stack_goes_back_on_a_full_disk(lab, commit, tmp_path):
    options = {"env": code_of(commit, tmp_path)}
    host = lab.start("host", tmpfs={"/opt": "2500m"})
    wheels = str(lab.wheels.wheelhouse(*RELEASES))
    for version in RELEASES:
        succeeded(deploy(lab, host, options=options, index_url=wheels, version=version))
    host.run("! cat /dev/zero >/opt/filler")
    succeeded(deploy(lab, host, job="rollback", index_url=wheels, version=RELEASES[1]))
    assert serves(host) == RELEASES[0]
    host.run("rm /opt/filler")
    succeeded(deploy(lab, host, index_url=wheels, version=RELEASES[1], retry=True))
    assert serves(host) == RELEASES[1]
