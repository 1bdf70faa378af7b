"""Hosts verify their stacks by themselves: `ort-verify`, `ort_watch` and `ort_metrics`."""

import json
import re

import numpy
import onnx
import pytest

from lab import finish
from tests.lab.apply.test_verdicts import corrupt
from tests.lab.stacks import CURRENT, deploy, findings, manifest, settings, state, succeeded
from tests.metrics import present, samples

VERIFY = f"{CURRENT}/bin/ort-verify"
METRICS = "/var/lib/prometheus/node-exporter/ort-gpu.prom"
OPS = f"{CURRENT}/libs/libcudnn_ops.so.9"


def verify(host, options="", program=VERIFY, **more):
    """The exit code, the status and the findings' codes."""
    result = host.run(f"{program} --json {options}", check=False, **more)
    assert not result.stderr
    report = json.loads(result.stdout)
    return result.returncode, report["status"], [found["code"] for found in report["findings"]]


def shown(lab, host, user="root", **wanted):
    """What `ort-gpu status` says of the first stack, and the codes of the host's findings."""
    inventory = lab.inventory({host: host.data(user)}, settings(**wanted))
    (said,) = lab.ort_gpu("status", inventory, "--json", timeout=1800).json()["hosts"]
    return said["stacks"][0]["status"], [found["code"] for found in said["findings"]]


def test_a_host_verifies_itself_and_status_and_metrics_show_its_verdict(lab, serving, tmp_path):
    head = '<ir_version: 8, opset_import: ["": 13]>'
    model = onnx.parser.parse_model(f"{head} m (float[4] x) => (float[4] y) {{ y = Relu(x) }}")
    onnx.save(model, tmp_path / 'a "b".onnx')
    wanted = {"watch": "6h", "metrics": METRICS, "check": "test ! -e /srv/ill"}
    wanted["model"] = str(tmp_path / 'a "b".onnx')
    result = deploy(lab, serving, **wanted)
    assert (result.returncode, findings(result)) == (1, ["unwatched"])
    cron = re.search(r"17 \*/6 \* \* \* (.*)", result.output)[1]
    assert present(serving.read(METRICS)) == {"default": "staged"}

    serving.run("ldconfig; touch /srv/ill")
    before = state(serving)
    assert verify(serving, user="plain") == (0, "staged", ["unverified"])
    assert state(serving) == before
    assert serving.run(cron, check=False).returncode == 1
    assert verify(serving, user="plain") == (1, "failed", ["check-failed"])
    assert shown(lab, serving, **wanted) == ("failed", ["check-failed"])
    text = serving.read(METRICS)
    assert present(text) == {"default": "failed"}
    assert samples(text)['ort_gpu_finding{stack="default",code="check-failed",severity="error"}']
    assert samples(text)['ort_gpu_watch_period_seconds{stack="default"}'] == 6 * 3600
    assert r'latency_seconds{stack="default",model="a \"b\".onnx",device="cpu"}' in text

    # The host is not as the deploy saw it, and the verdict is not stale for that.
    serving.run("rm /srv/ill; mkdir -p /proc/driver/nvidia; echo new >/proc/driver/nvidia/version")
    assert "default  staged  ORT 1.26.0" in serving.run(VERIFY).stdout
    assert shown(lab, serving, **wanted) == ("staged", [])
    succeeded(deploy(lab, serving, **wanted))

    assert "default: no watch" in succeeded(deploy(lab, serving)).output
    assert not serving.exists(METRICS)


def test_another_user_runs_what_is_open_and_copies_no_weights(lab, serving, tmp_path):
    head = '<ir_version: 8, opset_import: ["": 13]> m (float[1] x) => (float[N] y)'
    for name, size in (("open", 1 << 20), ("closed", 777)):
        model = onnx.parser.parse_model(f"{head} {{ y = Add(x, w) }}")
        weights = onnx.numpy_helper.from_array(numpy.ones(size, "float32"), "w")
        model.graph.initializer.append(weights)
        onnx.save(model, tmp_path / f"{name}.onnx", save_as_external_data=True, location=name)
    (tmp_path / "open").chmod(0o644)
    (tmp_path / "closed").chmod(0o600)
    models = [str(tmp_path / "open.onnx"), str(tmp_path / "closed.onnx")]
    succeeded(deploy(lab, serving, model=models, check="DB_PASSWORD=hunter2 true"))

    found = f"grep -rs hunter2 {CURRENT}/*.json; find /opt/ort-gpu -size {4 * 777}c -readable"
    assert "checks.private.json" in serving.run(found).stdout
    assert "/weights" in serving.run(found).stdout
    assert not re.search("hunter2|weights|closed", serving.run(found, "plain", check=False).stdout)

    # The weights take 4 MB, and this user may write no file of over 1 MB.
    report = json.loads(serving.run(f"prlimit --fsize=1000000 {VERIFY} --json", "plain").stdout)
    assert [model["name"] for model in report["runs"][0]["models"]] == ["open.onnx"]
    assert "ort_check and closed.onnx" in report["findings"][0]["message"]

    serving.run(f"rm {CURRENT}/checks.private.json")
    assert verify(serving) == (1, "failed", ["broken-install"])


def test_it_fails_on_what_breaks_between_deploys(serving):
    serving.run("mv /opt/ort-gpu/default /srv/disk; ln -s /srv/disk /opt/ort-gpu/default")
    serving.run(f"ln -s {VERIFY} /usr/local/bin")
    assert serving.run("ort-verify").stdout.startswith("default  staged")
    serving.write("/srv/theirs.prom", "up 1\n")
    assert verify(serving, "--prometheus /srv/theirs.prom") == (1, "staged", ["bad-setting"])
    assert serving.read("/srv/theirs.prom") == "up 1\n"
    assert verify(serving, "--require-gpu")[:2] == (1, "failed")

    corrupt(serving, OPS)
    code, _, said = verify(serving, "--prometheus own.prom", user="plain")
    assert (code, "library-corrupt" in said) == (1, True)
    assert present(serving.read("/home/plain/own.prom")) == {"default": "failed"}

    serving.run(f": >{CURRENT}/bin/python")
    assert "broken-install" in verify(serving)[2]

    serving.fake_gpu(failure="mismatch")
    assert verify(serving) == (1, "failed", ["driver-mismatch"])

    serving.run(f": >{CURRENT}/checks.json")
    assert verify(serving, "--prometheus /srv/a.prom") == (1, "failed", ["broken-install"])
    assert 'code="broken-install"' in serving.read("/srv/a.prom")


@pytest.mark.slow
def test_it_serves_a_deploy_and_keeps_the_checks_that_suit_its_generation(lab, serving, index):
    login = "https://me:hunter2secret@example.invalid"
    wanted = {"index_url": index.index_url, "on_switch": f"{VERIFY} >/srv/said", "health": VERIFY}
    assert findings(deploy(lab, serving, version="1.32", check="false", **wanted))
    assert verify(serving) == (0, "staged", [])

    # A scheduled check waits for the deploy, and then finds the new generation.
    wanted["check"] = f"touch /srv/building; sleep 2 # {login}"
    data = settings(version="1.32", **wanted)
    process = lab.pyinfra_process(serving, "deploys/ort_gpu.py", data=data)
    serving.run("timeout 200 sh -c 'until test -e /srv/building; do sleep 0.1; done'")
    assert "ORT 1.32.0" in serving.run(f"cd /srv; {VERIFY} --scheduled --prometheus a.prom").stdout
    assert serving.exists("/srv/a.prom")
    assert findings(succeeded(finish(process)), "warning") == []
    assert ("ORT 1.32.0" in serving.read("/srv/said"), manifest(serving)["generation"]) == (True, 2)

    assert verify(serving, user="plain") == (0, "staged", ["unverified"])
    assert not serving.run(f"grep -s hunter2 {CURRENT}/*.json", "plain", check=False).stdout
    result = deploy(lab, serving, version="1.32", check="ort-verify")
    assert "ort_check cannot run ort-verify" in result.output


@pytest.mark.slow
def test_the_login_that_init_shows_leads_through_a_jump_host(lab, tmp_path):
    jump, host, fleet = lab.start("jump"), lab.start("gpu-1"), tmp_path / "fleet"
    succeeded(lab.ort_gpu("init", fleet))
    key = host.data()["ssh_key"]

    def fill_in(name, values, more=""):
        text = (fleet / name).read_text()
        for example, value in values.items():
            text = text.replace(example, str(value))
        (fleet / name).write_text(text + more)

    shared = {"ubuntu": "deploy", "~/.ssh/fleet": key}
    fill_in("group_data/fleet.py", shared | {"# ssh_": "ssh_", "2222": host.port})
    known = f"Host *\n    UserKnownHostsFile {jump.folder}/known_hosts {host.folder}/known_hosts\n"
    fill_in(
        "ssh_config",
        shared | {"bastion.example.com": "127.0.0.1", "Port 22": f"Port {jump.port}"},
        f"    HostName 127.0.0.1\n{known}",
    )
    (fleet / "inventories/fleet.py").write_text('gpu = ["gpu-1"]')
    home = {"HOME": str(tmp_path), "SSH_AUTH_SOCK": ""}
    result = lab.ort_gpu("status", "inventories/fleet.py", "--json", cwd=fleet, env=home)
    assert result.json()["hosts"][0]["stacks"][0]["status"] == "absent"
    assert ("Accepted publickey for deploy" in jump.log(), jump.commands()) == (True, 0)
