"""Described hosts, and their plans."""

from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.survey.described import describe_host

H100 = {
    "os": "ubuntu",
    "os_version": "24.04",
    "arch": "x86_64",
    "driver": "580.65.06",
    "gpus": ["9.0"],
}


def described(**fields):
    return describe_host(H100 | fields)


def planned(host, **settings):
    """The first stack's plan. Settings are written without `ort_`."""
    data = {f"ort_{key}": value for key, value in settings.items()}
    return plan_host(host, parse_settings(data), thorough=False).stacks[0]


def errors(plan):
    return {finding.code for finding in plan.findings if finding.severity == "error"}


def versions(plan):
    spec = plan.spec
    assert spec, plan.findings
    parts = (spec.wheel.build.version, spec.python.version, spec.cuda.version, spec.cudnn.version)
    return tuple(map(str, parts))
