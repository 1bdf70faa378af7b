"""Made-up hosts with stacks on them, chosen by the real resolver.

`python -m tests.status.fleets` draws docs/status.png from the example fleet.
"""

import json
import shutil
from dataclasses import replace
from datetime import datetime, timezone

from pyinfra_ort_gpu.apply.checks.job import fingerprint
from pyinfra_ort_gpu.model.findings import error, warning
from pyinfra_ort_gpu.model.host import Driver
from pyinfra_ort_gpu.model.stack import Artifact, InstalledStack, Lock, Manifest, Verdict
from pyinfra_ort_gpu.plan.choose.drift import settings_digest
from pyinfra_ort_gpu.plan.choose.stack import resolve_stack
from pyinfra_ort_gpu.plan.inputs import local_inputs
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.status import FleetStatus, HostStatus, assess_host
from pyinfra_ort_gpu.status.page import render_page
from pyinfra_ort_gpu.survey.described import describe_host

AT = "2026-12-01T09:30:00Z"
NOW = datetime(2026, 12, 2, 8, 0, tzinfo=timezone.utc)
HOSTILE = (
    "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
    "\" autofocus onfocus='x' {{ 7*7 }} [bold red]a[/nothing] :smile: \x1b]0;title\x07\x1b[2J\ud800"
)
BROWSER_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def machine(name="a", gpu="Tesla T4", **described):
    usual = {"os": "ubuntu", "os_version": "24.04", "arch": "x86_64"}
    host = describe_host(usual | {"driver": "580.65.06", "gpus": ["7.5"]} | described, name)
    return replace(host, gpus=tuple(replace(each, name=gpu) for each in host.gpus))


def deployed(host, verdict="verified", **data):
    """The host as a deploy with these settings leaves it."""
    stacks = list(host.prefix.stacks)
    for settings in parse_settings(data).stacks:
        plan = resolve_stack(host, settings, local_inputs(host, settings))
        assert plan.spec, plan.findings
        numpy = Artifact("numpy", "2.3.0", "numpy.whl", "0" * 64, 1, "file:///numpy.whl")
        stack = InstalledStack(
            settings.name,
            f"{host.prefix.path}/{settings.name}",
            current=1,
            manifest=Manifest(1, plan.spec, Lock((numpy,), numpy)),
            verdict=Verdict(verdict, fingerprint(host, plan, ()), AT),
            distributions=(("numpy", "2.3.0"),),
        )
        stacks.append(stack)
    return replace(host, prefix=replace(host.prefix, stacks=tuple(stacks)))


def altered(host, **changes):
    """The host with its first stack changed."""
    first, *rest = host.prefix.stacks
    return replace(host, prefix=replace(host.prefix, stacks=(replace(first, **changes), *rest)))


def timed(host, **milliseconds):
    """The host with these models' figures in its verdict."""
    figures = {"gpu_nodes": 120, "cpu_nodes": 2, "compared": ["y"], "not_compared": {}}
    models = tuple(
        {"name": f"{name}.onnx", "gpu_ms": ms, "cpu_ms": 61.5, "error": 0.0004, **figures}
        for name, ms in milliseconds.items()
    )
    return altered(host, verdict=replace(host.prefix.stacks[0].verdict, models=models))


def with_history(host, at="2026-11-27T14:00:00Z", **more):
    """The host with one event in the history of its first stack."""
    packages = [{"name": "numpy", "old": "2.2.6", "new": "2.3.0"}]
    event = {"at": at, "event": "switch", "why": "Its settings changed.", "old": None, "new": 1}
    event |= {"parts": [], "packages": packages, "findings": [], "times": 1, "ended": True}
    histories = ((host.prefix.stacks[0].name, json.dumps(event | more)),)
    return replace(host, prefix=replace(host.prefix, histories=histories))


def rolled_back(host, **data):
    settings = parse_settings(data).stacks[0]
    return altered(host, held=settings_digest(settings, local_inputs(host, settings)))


def assessed(host, **data):
    return assess_host(host, parse_settings(data))


def unreachable(name):
    finding = error("unreachable", "Could not connect to the host.", "Check that it is up.")
    return HostStatus(name, host_findings=(finding,))


def hostile():
    """A host with markup and escape sequences wherever it has a say."""
    host = deployed(machine(HOSTILE, HOSTILE))
    verdict = replace(host.prefix.stacks[0].verdict, at=HOSTILE)
    host = altered(host, name=HOSTILE, verdict=verdict, distributions=((HOSTILE, HOSTILE),))
    host = with_history(timed(host, **{HOSTILE: 1.0}), HOSTILE, why=HOSTILE)
    driver = replace(host.driver, smi="failed", smi_text=HOSTILE)
    return assessed(replace(host, os=replace(host.os, version=HOSTILE), driver=driver))


def example_fleet():
    t4 = deployed(machine(driver="535.183.01", os_version="22.04"))
    l4 = deployed(machine(gpu="NVIDIA L4", gpus=["8.9"], driver="535.54.03"), ort_version="1.20")
    two = {"ort_stacks": {"default": {}, "legacy": {"ort_version": "1.18"}}}
    h100 = deployed(machine(gpu="NVIDIA H100", gpus=["9.0"] * 8), **two)
    orin = machine(gpu="Jetson Orin", arch="aarch64", os_version="22.04", l4t="36.4", gpus=["8.7"])
    bake = {"ort_require_gpu": False}
    message = "rank.onnx takes 9.4 ms on GPU 0 in the new generation, and took 3.1 ms before."
    slower = [warning("model-slower", message, "Roll back.").to_json()]
    t4, h100 = with_history(timed(t4, detect=7.8)), with_history(timed(h100, embed=1.32))
    l4 = with_history(timed(l4, rank=9.4), "2026-12-01T09:30:00Z", findings=slower)
    hosts = {
        "web-1": assessed(t4),
        "web-2": assessed(replace(t4, driver=Driver("535.183.01", smi="mismatch"))),
        "web-3": unreachable(""),
        "api-1": assessed(l4),
        "api-2": assessed(altered(l4, distributions=(("numpy", "1.26.4"),))),
        "batch-1": assessed(h100, **two),
        "edge-1": assessed(deployed(orin)),
        "image-1": assessed(deployed(machine(driver=None, gpus=[]), "staged", **bake), **bake),
    }
    return FleetStatus(tuple(replace(h, name=f"{name}.example") for name, h in hosts.items()))


if __name__ == "__main__":
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 600})
        page.set_content(render_page(example_fleet(), "An example fleet of made-up hosts", NOW))
        page.screenshot(path="docs/status.png", full_page=True)
