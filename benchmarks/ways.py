"""The ways to give lab hosts ONNX Runtime, other than Ansible: this tool, and by hand."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from benchmarks.measure import Sample, measure
from lab import Lab, LabHost, Snapshot
from lab.summary import UNWRAPPED, summary_rows
from pyinfra_ort_gpu.apply.checks.job import checks_for
from pyinfra_ort_gpu.onhost.doctor.protocol import TRY
from pyinfra_ort_gpu.plan.choose.model import Target
from pyinfra_ort_gpu.remote.agent import invocation
from pyinfra_ort_gpu.settings import StackSettings

RELEASE = "1.32.0"
CURRENT = "/opt/ort-gpu/default/current"
Hosts = Sequence[LabHost] | Mapping[LabHost, Mapping[str, object]]  # a mapping adds host data
# Each is safe to run again, and then changes nothing.
BY_HAND = {
    "pip": "[ -d {venv} ] || python3 -m venv {venv};"
    " {venv}/bin/pip install --disable-pip-version-check --index-url {index} {wheels}",
    "uv": "export UV_CACHE_DIR={venv}-cache; [ -d {venv} ] || uv venv -p /usr/bin/python3 {venv};"
    " uv pip install --compile-bytecode -p {venv} --index-url {index} {wheels}",
}


def equipped(lab: Lab) -> Snapshot:
    """A disk with what Ansible, pip and uv need. This tool needs none of it."""
    with lab.scope():
        host = lab.start("first")
        host.run("apt-get update && apt-get install -y python3-apt python3-packaging python3-venv")
        host.write("/usr/local/bin/uv", Path(find_uv_bin()).read_bytes(), 0o755)
        return host.snapshot()


def deploy(
    lab: Lab,
    hosts: Hosts,
    data: Mapping[str, object],
    ending: str,
    cache: Path | None = None,
) -> Sample:
    """`ending` is what the summary must say once for each host."""
    cache = cache or lab.cache
    return measure(
        ["pyinfra", "-y", lab.inventory(hosts, data), "deploys/ort_gpu.py"],
        {"ORT_GPU_CACHE": cache, "UV_CACHE_DIR": cache / "uv", **UNWRAPPED},
        expect={ending: len(hosts)},
        searched=lambda output: "\n".join(summary_rows(output)),
    )


def one_fact(lab: Lab, hosts: Hosts) -> Sample:
    """Away from the checkout, whose config.py would have it import this tool."""
    inventory = lab.inventory(hosts)
    command = ["pyinfra", inventory, "fact", "server.Kernel"]
    return measure(command, expect={'"Linux"': len(hosts)}, folder=inventory.parent)


def by_hand(
    hosts: Sequence[LabHost],
    tool: str,
    index: str,
    manifest: Mapping[str, Any],
    compiling: bool = True,
    without: str = "",
) -> Sample:
    """Installs the manifest's packages in /opt/<tool>, by OpenSSH to all hosts at once."""
    wheels = " ".join(pins(manifest, without))
    remote = BY_HAND[tool].format(venv=f"/opt/{tool}", index=index, wheels=wheels)
    if not compiling:  # uv would look at every file again, although nothing has changed
        remote = remote.replace("--compile-bytecode ", "")
    logins = (shlex.join([*host.ssh(), f"{remote} && echo installed-by-hand"]) for host in hosts)
    script = " & ".join([*logins, "wait"])
    return measure(["sh", "-c", script], expect={"installed-by-hand": len(hosts)})


def pins(manifest: Mapping[str, Any], without: str = "") -> list[str]:
    packages = (each for each in manifest["packages"] if each["name"] != without)
    return [f"{each['name']}=={each['version']}" for each in packages]


def verification(manifest: Mapping[str, Any], venv: str) -> tuple[str, list[str], dict[str, str]]:
    """The command and the input that verify an environment made by hand, and its libraries."""
    site = f"{venv}/lib/python3.11/site-packages"
    libraries = {
        name: f"{site}{path.partition('site-packages')[2]}" if "site-packages" in path else path
        for name, path in manifest["libraries"].items()
    }
    subject = {"needs": manifest["needs"], "libraries": libraries}
    subject |= {"cuda_major": int(manifest["cuda"]["version"].partition(".")[0])}
    subject |= {"c_api": False, "tensorrt": False, "torch": False}
    checks = checks_for(StackSettings(verify_timeout=600), Target(real=False), None, {})
    python = f"{venv}/bin/python"
    trial = {"python": python, "prelude": None, "verify": checks, "subject": subject, "saved": None}
    job = {"task": TRY.name, "request": trial, "token": "@@check", "limit": 0, "verbosity": 0}
    return *invocation("/usr/bin/python3", job), libraries


def manifest_of(host: LabHost, current: str = CURRENT) -> dict[str, Any]:
    return dict(json.loads(host.read(f"{current}/manifest.json")))
