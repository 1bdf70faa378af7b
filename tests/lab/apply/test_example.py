"""The example's service under a real systemd, with its real model, through a life of releases."""

import itertools
import json
import shutil
import time
import urllib.request

import onnx
import pytest

from lab.cache import cached
from lab.systemd import running_systemd
from tests.lab.stacks import CURRENT, findings, settings, succeeded
from tests.manual import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.network]

MODEL = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/"
PACKAGES = ["fastapi", "hatchling", "huggingface-hub", "tokenizers>=1", "uvicorn"]
# Asks without pause, and logs the time of each answer with the first number of its vector.
CLIENT = """
import json, time, urllib.request
headers = {"Content-Type": "application/json"}
request = urllib.request.Request("http://127.0.0.1:8000/embed", b'["hi"]', headers)
with open("/srv/answers", "a", buffering=1) as log:
    while True:
        try:
            number = json.load(urllib.request.urlopen(request))[0][0]
            print(json.dumps([time.monotonic(), number]), file=log)
        except OSError:
            pass
        time.sleep(0.1)
"""


def download(folder):
    (folder / "onnx").mkdir()
    for name in ("onnx/model.onnx", "tokenizer.json"):
        urllib.request.urlretrieve(MODEL + name, folder / name)


class Project:
    """A copy of the example. A release scales the vectors by its code and by its model."""

    def __init__(self, folder):
        self.folder = folder
        self.server = folder / "src/embedder/server.py"
        self.original = self.server.read_text()
        self.model = cached("models/minilm", MODEL, download)
        shutil.copytree(self.model, folder / "model", dirs_exist_ok=True)

    def set_code(self, factor, crashing=False):
        text = self.original.replace("model.embed(texts).", f"({factor} * model.embed(texts)).")
        if crashing:  # as late as it can, and where the self-test does not go
            text = text.replace("port=options.port", "port=options.prot")
        self.server.write_text(text)

    def set_model(self, sign):
        model = onnx.load(self.model / "onnx/model.onnx")
        if sign < 0:
            output = model.graph.output[0]
            model.graph.node.append(onnx.helper.make_node("Neg", [output.name], ["negated"]))
            output.name = "negated"
        onnx.save(model, self.folder / "model/onnx/model.onnx")


def test_code_and_model_change_together_and_a_crash_is_brief(lab, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path / "embedder")
    index = lab.serve(lab.wheels.wheelhouse("1.32.0", extra=PACKAGES))
    with running_systemd(lab.start("gpu-1")) as host:
        inventory = tmp_path / "fleet/inventories/fleet.py"
        inventory.write_text(lab.inventory(host, settings(index), user="deploy").read_text())

        def run(name="embedder"):
            result = lab.pyinfra(inventory, f"deploys/{name}.py", cwd=tmp_path / "fleet")
            time.sleep(0.5)  # for the client to get an answer
            return result

        succeeded(run())
        assert host.run("systemctl is-enabled embedder").stdout == "enabled\n"
        host.write("/srv/client.py", CLIENT)
        host.run("systemd-run python3 /srv/client.py")
        assert "unchanged" in succeeded(run()).output

        project.set_code(2)
        succeeded(run())
        project.set_model(-1)
        succeeded(run())

        project.set_code(3, crashing=True)
        project.set_model(+1)
        crashed = run()
        assert (crashed.returncode, "error [unhealthy]" in crashed.output) == (1, True)
        assert "embedder.service exited" in crashed.output
        assert "object has no attribute 'prot'" in crashed.output

        project.set_code(4)
        succeeded(run())
        succeeded(run("rollback"))
        answers = [json.loads(line) for line in host.read("/srv/answers").splitlines()]

        host.run(f"{CURRENT}/bin/ort-verify")
        host.run("systemctl stop embedder")
        assert findings(run("verify")) == ["unhealthy"]
        down = "embedder.service is not running"
        assert down in host.run(f"! {CURRENT}/bin/ort-verify --scheduled").stdout
        for command in ("status", "doctor"):
            told = lab.ort_gpu(command, inventory, cwd=tmp_path / "fleet")
            assert (told.returncode, down in told.output) == (1, True), told.output
        assert findings(told) == ["unhealthy"]
        assert "ort_check" in told.output

    # Any mix of one release's code with another's model would give a further factor.
    factors = (round(number / answers[0][1]) for _, number in answers)
    assert [factor for factor, _ in itertools.groupby(factors)] == [1, 2, -2, 4, -2]
    gaps = [later[0] - earlier[0] for earlier, later in itertools.pairwise(answers)]
    changes = zip(gaps, itertools.pairwise(answers), strict=True)
    starts = [gap for gap, (earlier, later) in changes if abs(later[1] - earlier[1]) > 0.01]
    print(f"Each switch took the service away for {starts} s, and the crash for {max(gaps)} s.")
    assert max(gaps) < 10 + 2 * min(starts)
