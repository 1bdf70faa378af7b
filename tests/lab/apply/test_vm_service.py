"""The manual's service under a real systemd, through an upgrade, a rollback and a reboot."""

import pytest

from tests.lab.stacks import CURRENT, INFER, deploy, findings, succeeded
from tests.manual import example

pytestmark = [pytest.mark.vm, pytest.mark.network]

# Answers with the release that it runs on. While /srv/picky exists, it fails on the newer one.
APPLICATION = f"""{INFER}
import http.server, os
assert onnxruntime.__version__ == "1.26.0" or not os.path.exists("/srv/picky")

class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(onnxruntime.__version__.encode())

http.server.HTTPServer(("127.0.0.1", 8000), Health).serve_forever()
"""
PATIENT = {"timeout": 3600}


def answer(vm):
    return vm.run("curl -fs --retry 200 --retry-delay 2 --retry-connrefused localhost:8000").stdout


def test_the_service_follows_its_stack(lab, index):
    hooks = {"ort_health_timeout": 240}  # the service takes long to start under emulation
    exec(example("service-hooks"), {}, hooks)
    hooks = {key.removeprefix("ort_"): value for key, value in hooks.items()}

    host = lab.start("gpu-1", "bookworm-vm")
    succeeded(deploy(lab, host, index, version="1.26.0"))
    # This leaves the newer release in the host's cache, which spares the machine the unpacking.
    succeeded(deploy(lab, host, index, stacks={"spare": {"ort_version": "1.32.0"}}))
    host.run("useradd -m web")
    host.write("/home/web/myapp.py", APPLICATION, user="web")
    host.write("/etc/systemd/system/myapp.service", example("service-unit"))
    host.run("systemctl enable myapp")
    vm = lab.start_vm(host)
    assert answer(vm) == "1.26.0"
    variables = vm.run("cat /proc/$(systemctl show -P MainPID myapp)/environ").stdout
    assert "\0CUDA_CACHE_PATH=/var/cache/myapp/" in f"\0{variables}"

    # Another program finds the libraries too, in a unit that is shut in as far as systemd goes.
    unit = f"systemd-run --wait --pipe -p DynamicUser=yes -p EnvironmentFile={CURRENT}/systemd.env"
    vm.run(f"""{unit} python3 -c 'import ctypes; ctypes.CDLL("libcudnn.so.9")'""")

    def run(job="ort_gpu", **more):
        options = PATIENT | {"user": "deploy", "sudo": True}
        return deploy(lab, vm, index, job, options, version="1.32.0", **hooks, **more)

    # An upgrade that the service cannot start on is taken back, and the service with it.
    vm.write("/srv/picky", "")
    assert "error [unhealthy] On generation 2, myapp.service exited" in run().output
    assert answer(vm) == "1.26.0"

    vm.run("rm /srv/picky /opt/ort-gpu/default/held")
    assert findings(succeeded(run()), "warning") == []
    assert answer(vm) == "1.32.0"

    succeeded(run("rollback"))
    assert answer(vm) == "1.26.0"

    vm.boot()
    assert answer(vm) == "1.26.0"
    assert findings(succeeded(run()), "warning") == ["rolled-back"]
