"""Re-runs after the host has changed, and rollbacks and removals."""

import json

import pytest

from tests.lab.stacks import (
    CURRENT,
    deploy,
    findings,
    manifest,
    serves,
    state,
    statuses,
    succeeded,
)

SITE = f"{CURRENT}/lib/python3.11/site-packages"
OPS = f"{SITE}/nvidia/cudnn/lib/libcudnn_ops.so.9"
UV = "/opt/ort-gpu/.ort-gpu/uv pip install --no-cache --no-index --no-deps"

# Those that write into a file also reach the cache, through its hard link.
HARM = {
    "deleted": f"rm {OPS}",
    "truncated": f"truncate -s 100 {OPS}",
    "overwritten": f"printf junk | dd of={OPS} conv=notrunc",
    "emptied module": f": > {SITE}/onnxruntime/capi/onnxruntime_inference_collection.py",
    "manifest": f"echo '{{' > {CURRENT}/manifest.json",
    "CPU wheel": f"{UV} --python {CURRENT}/bin/python /wheels/onnxruntime-*.whl",
}


@pytest.mark.slow
def test_each_kind_of_damage_is_named_and_repaired(lab, stack_image, index, tmp_path):
    lab.wheels.link(tmp_path, lab.wheels.download("onnxruntime==1.26.0", deps=False))
    cpu = next(tmp_path.iterdir()).resolve()
    hosts = {}
    for name, harm in HARM.items():
        host = lab.start(
            name.split()[0], image=stack_image, layered=True, binds={"/wheels": cpu.parent}
        )
        host.run(harm)
        hosts[host] = {}
    whole = lab.start("whole", image=stack_image, layered=True).read_bytes(OPS)

    result = succeeded(deploy(lab, hosts, index, version="1.26.0"))
    assert "the CPU package onnxruntime 1.26.0 was installed over it" in result.output
    assert "libcudnn_ops.so.9 is missing or changed" in result.output
    drifted = " ".join(line for line in result.output.splitlines() if "[drift]" in line)
    for host in hosts:
        assert host.name in drifted
        assert (manifest(host)["generation"], serves(host)) == (2, "1.26.0")
        assert host.read_bytes(OPS) == whole
        assert host.run(f"ls -d {SITE}/onnxruntime*info").stdout.count("\n") == 1


@pytest.mark.slow
def test_driver_and_gpu_changes(lab, host, index):
    def run(driver, gpu):
        return succeeded(deploy(lab, host, index, assume={"driver": driver, "gpus": [gpu]}))

    run("580.65.06", "9.0")
    assert "no longer fits the host: it needs driver 580" in run("550.54.14", "9.0").output
    assert serves(host) == "1.26.0"
    assert "No changes" in run("590.48.01", "9.0").output
    assert "cuDNN after 9.10 has no kernels" in run("580.65.06", "7.0").output
    assert manifest(host)["cudnn"]["version"].startswith("9.10")

    host.fake_gpu("V100", failure="mismatch")
    host.run(f"rm {OPS}")
    before = state(host)
    result = deploy(lab, host, index)
    assert (result.returncode, findings(result)) == (1, ["driver-mismatch"])
    assert "waiting for a reboot" in result.output
    assert state(host) == before


@pytest.mark.slow
def test_a_python_and_a_toolkit_that_are_gone(lab, host, index):
    lab.cuda_repository("debian-12", "12.8", "12.9").add_to(host)
    host.run("apt-get update; apt-get install -y cuda-libraries-12-8")
    host.run("mkdir /opt/old; cp /usr/bin/python3.11 /opt/old/")
    succeeded(deploy(lab, host, index, cuda_source="existing", python="/opt/old/python3.11"))

    host.run("rm -r /opt/old /usr/local/cuda-12.8; apt-get install -y cuda-libraries-12-9")
    result = succeeded(deploy(lab, host, index, cuda_source="existing"))
    assert "/opt/old/python3.11 is gone" in result.output
    record = manifest(host)
    assert (record["python"]["path"], record["cuda"]["version"]) == ("/usr/bin/python3.11", "12.9")
    assert serves(host) == "1.26.0"


def test_a_rollback_holds_until_the_settings_change(lab, serving, index):
    assert findings(deploy(lab, serving, job="rollback")) == ["not-installed"]
    succeeded(deploy(lab, serving, index, version="1.32.0"))
    for _ in range(2):
        succeeded(deploy(lab, serving, index, "rollback", version="1.32.0"))
        assert serves(serving) == "1.26.0"

    held = succeeded(deploy(lab, serving, index, version="1.32.0"))
    assert (findings(held, "warning"), serves(serving)) == (["rolled-back"], "1.26.0")
    held = succeeded(deploy(lab, serving, index, version="1.32.0", upgrade=True))
    assert (findings(held, "warning"), serves(serving)) == (["rolled-back"], "1.26.0")
    succeeded(deploy(lab, serving, index, version=">=1.32"))
    assert serves(serving) == "1.32.0"

    serving.run(f"rm {OPS.replace('current', 'previous')}")
    refused = deploy(lab, serving, index, "rollback", version=">=1.32")
    assert (findings(refused)[0], serves(serving)) == ("cudnn-incomplete", "1.32.0")


def test_removal_deletes_only_what_we_made(lab, serving):
    serving.write("/opt/ort-gpu/default/notes.txt", "mine")
    serving.write("/opt/ort-gpu/default/generations/7/data", "mine")
    serving.write("/srv/elsewhere/data", "mine")
    serving.run(f"ln -s /srv/elsewhere {CURRENT}/link")
    service = serving.spawn(f"exec {CURRENT}/bin/python -c 'print(flush=True); input()'", stdin=-1)
    service.stdout.readline()
    assert findings(deploy(lab, serving, job="remove")) == ["old-generation"]
    service.communicate("\n")

    assert statuses(succeeded(deploy(lab, serving, job="remove"))) == {
        ("host", "default"): "removed"
    }
    mine = ["/opt/ort-gpu/default/generations/7/data", "/opt/ort-gpu/default/notes.txt"]
    assert serving.run("find /opt/ort-gpu/default -type f | sort").stdout.split() == mine
    assert serving.exists("/srv/elsewhere/data")

    serving.run("rm -r /opt/ort-gpu/default/*/7 /opt/ort-gpu/default/notes.txt")
    succeeded(deploy(lab, serving, job="remove"))
    assert not serving.exists("/opt/ort-gpu")
    assert "No changes" in succeeded(deploy(lab, serving, job="remove")).output


@pytest.mark.parametrize("job", ["ort_gpu", "remove"])
def test_a_manifest_of_a_newer_format_is_left_alone(lab, serving, index, job):
    serving.write(f"{CURRENT}/manifest.json", json.dumps({"format": 2}))
    before = state(serving)
    assert findings(deploy(lab, serving, index, job)) == ["newer-format"]
    assert state(serving) == before


@pytest.mark.slow
def test_a_rollout_halts_at_the_first_failure(lab, stack_image, index):
    canary, second, third = (
        lab.start(name, image=stack_image, layered=True) for name in ("a", "b", "c")
    )
    data = {"ort_require_gpu": False, "ort_index_url": index.index_url}
    inventory = lab.inventory({canary: {}, second: {"ort_on_switch": "exit 3"}, third: {}}, data)
    dry = succeeded(lab.ort_gpu("rollout", inventory, "--upgrade", "--batch", "1", "--dry"))
    assert "a, b, c\n  default  planned   ORT 1.32.0" in dry.stdout
    assert serves(canary) == "1.26.0"

    result = lab.ort_gpu("rollout", inventory, "--upgrade", "--batch", "1")
    assert (result.returncode, findings(result)) == (1, ["hook-failed"])
    assert "Not touched: c" in result.stdout
    assert [serves(host) for host in (canary, third)] == ["1.32.0", "1.26.0"]

    succeeded(deploy(lab, second, index, on_switch="touch /srv/restarted"))
    assert second.exists("/srv/restarted")
