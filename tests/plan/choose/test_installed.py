"""What becomes of a stack that is already there."""

from dataclasses import replace

import pytest
from packaging.version import Version

from pyinfra_ort_gpu.apply.checks.verdict import current_outcome
from pyinfra_ort_gpu.model.findings import error
from pyinfra_ort_gpu.model.host import Cudnn, Driver, Toolkit
from pyinfra_ort_gpu.model.nvidia import cuda_libraries, cudnn_libraries
from pyinfra_ort_gpu.model.stack import Artifact, InstalledStack, Lock, Manifest, Verdict
from tests.plan.hosts import described, errors, planned, versions

NUMPY = Artifact("numpy", "2.4.6", "numpy.whl", "0" * 64, 1, "https://index.example/numpy.whl")


def holding(host, spec, **state):
    state.setdefault("distributions", (("numpy", "2.4.6"),))
    manifest = Manifest(1, spec, Lock((NUMPY,), NUMPY))
    stack = InstalledStack("default", "/opt/ort-gpu/default", 1, manifest, **state)
    return replace(host, prefix=replace(host.prefix, stacks=(stack,)))


@pytest.fixture
def old():
    return planned(described(), version="1.24.4", cudnn="9.12", cuda_source="wheels").spec


def test_nothing_moves_because_something_newer_exists(old):
    plan = planned(holding(described(), old))
    assert (plan.action, plan.spec) == ("keep", old)


def test_ort_upgrade_moves_it(old):
    plan = planned(holding(described(), old), upgrade=True)
    assert (plan.action, plan.spec) == ("install", planned(described()).spec)


def test_one_changed_setting_moves_one_part(old):
    plan = planned(holding(described(), old), cudnn="9.14")
    assert versions(plan) == ("1.24.4", "3.12", "12.8", "9.14.0.64")


def test_a_swapped_gpu_moves_only_what_it_must(old):
    plan = planned(holding(described(gpus=["7.0"]), old))
    assert versions(plan) == ("1.24.4", "3.12", "12.8", "9.10.2.21")


def test_a_downgraded_driver_is_named_and_planned_for():
    newest = planned(described(), cuda_source="wheels").spec
    plan = planned(holding(described(driver="550.54.14"), newest))
    assert (plan.action, versions(plan)[0]) == ("install", "1.26.0")
    assert "needs driver 580" in plan.findings[0].message


def test_a_python_that_is_gone_is_replaced_and_the_release_stays(old):
    host = holding(described(pythons=["3.13"]), old, gone=("/usr/bin/python3.12",))
    assert versions(planned(host))[:2] == ("1.24.4", "3.13")


@pytest.mark.parametrize(
    "state",
    [
        {"damaged": ("libs/libcudnn_ops.so.9",)},
        {"distributions": ()},
        {"distributions": (("numpy", "1.26.4"),)},
        {"distributions": (("numpy", "2.4.6"), ("onnxruntime", "1.24.4"))},
    ],
)
def test_damage_is_repaired_with_the_same_parts(old, state):
    plan = planned(holding(described(), old, **state))
    assert (plan.action, plan.spec) == ("repair", old)
    assert [finding.code for finding in plan.findings] == ["drift"]


def test_a_driver_that_waits_for_a_reboot_leaves_even_a_damaged_stack_alone(old):
    host = replace(described(), driver=Driver("580.65.06", "open", "mismatch"))
    plan = planned(holding(host, old, damaged=("bin/python",)))
    assert (plan.action, errors(plan)) == ("refuse", {"driver-mismatch"})


def test_a_stack_under_the_other_prefix_is_not_duplicated():
    host = described()
    host = replace(
        host, prefix=replace(host.prefix, elsewhere=("/home/a/.local/share/ort-gpu/default",))
    )
    assert errors(planned(host)) == {"other-prefix"}


def with_toolkit(version, cudnn_for=None, without=()):
    cuda = Version(version)
    folder = f"/usr/local/cuda-{version}/targets/x86_64-linux/lib"
    toolkit = Toolkit(
        cuda, (folder,), frozenset({*cuda_libraries(cuda.major), f"libnvrtc.so.{cuda.major}"})
    )
    cudnn = Cudnn(
        Version("9.14.0"), "/usr/lib64", cudnn_for, frozenset(cudnn_libraries(9)) - {*without}
    )
    return replace(described(), toolkits=(toolkit,), cudnns=(cudnn,) if cudnn_for else ())


def test_an_existing_toolkit_decides_the_release_and_may_be_older():
    plan = planned(with_toolkit("12.4"), cuda_source="existing")
    assert versions(plan)[::2] == ("1.26.0", "12.4")
    assert [finding.code for finding in plan.findings] == ["cuda-older"]


@pytest.mark.parametrize(
    ("cudnn_for", "without", "folder"),
    [(13, (), "/usr/lib64"), (12, (), None), (13, ("libcudnn_heuristic.so.9",), None)],
)
def test_the_hosts_cudnn_is_used_only_if_it_fits_and_is_whole(cudnn_for, without, folder):
    plan = planned(with_toolkit("13.1", cudnn_for, without))
    assert (versions(plan)[2], plan.spec.cudnn.folder) == ("13.1", folder)


def test_another_spelling_of_a_version_is_no_damage(old):
    host = holding(described(), old, distributions=(("numpy", "2.04.6.0"),))
    assert planned(host).action == "keep"


def test_settings_for_baking_do_not_hide_a_driver_that_waits_for_a_reboot(old):
    host = replace(described(), driver=Driver("580.65.06", "open", "mismatch"))
    plan = planned(holding(host, old), require_gpu=False, assume={"gpus": ["7.0"]})
    assert errors(plan) == {"driver-mismatch"}


@pytest.mark.parametrize(("last", "severity"), [("verified", "warning"), ("failed", "error")])
def test_a_busy_gpu_excuses_only_a_stack_that_had_passed(old, last, severity):
    plan = planned(holding(described(), old, verdict=Verdict(last, "", "2026-01-01")))
    busy = {"status": "busy", "findings": [error("gpu-busy", "It is full.", "Wait.").to_json()]}
    outcome = current_outcome(plan, busy)
    assert (outcome.status, [found.severity for found in outcome.findings]) == (last, [severity])
