"""Which driver a host gets, and which hosts get none."""

import json
from dataclasses import replace

import pytest

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.host import Driver
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.system.driver import plan_driver
from tests.plan.hosts import described

LIBCUDA = ("/usr/lib/x86_64-linux-gnu/libcuda.so.570.172.08",)


def bare(kernel="6.8.0-1-aws", **fields):
    return replace(described(driver=None, **fields), kernel=kernel)


def driver(host, **settings):
    data = {f"ort_{key}": value for key, value in settings.items()}
    return plan_driver(host, parse_settings(data)).system.driver


@pytest.mark.parametrize(
    ("fields", "settings", "branch", "module"),
    [
        ({"gpus": ["3.7"]}, {}, 470, "proprietary"),
        ({"gpus": ["7.0", "8.0"]}, {}, 580, "proprietary"),
        ({"gpus": ["7.5"]}, {}, 580, "open"),
        ({"gpus": ["7.5"]}, {"driver": 535}, 535, "proprietary"),
        ({"gpus": ["7.5"]}, {"driver_module": "proprietary"}, 580, "proprietary"),
        ({"gpus": ["9.0"], "arch": "aarch64"}, {"driver": 535}, 535, "open"),
        ({"gpus": ["12.0"]}, {"driver": 570}, 570, "open"),
        ({"os": "debian", "os_version": "13"}, {}, 595, "open"),
    ],
)
def test_branch_and_module_follow_the_gpu(fields, settings, branch, module):
    plan = driver(bare(**fields), **settings)
    assert (plan.branch, plan.module) == (branch, module)


def test_package_names_follow_the_branch():
    amazon = bare(os="amzn", os_version="2023")
    plan = driver(amazon, driver=570)
    assert {(each.name, each.version) for each in (*plan.packages, plan.fabric)} == {
        (name, "570.*")
        for name in ("nvidia-driver-cuda", "kmod-nvidia-open-dkms", "nvidia-fabric-manager")
    }
    assert driver(bare()).signed[0].name == "linux-modules-nvidia-580-server-open-{kernel}"
    later = driver(amazon, driver=620).fabric
    assert (later.name, later.version, later.optional) == ("nvidia-fabricmanager", "", True)


@pytest.mark.parametrize(
    ("host", "settings", "code"),
    [
        (described(arch="aarch64", l4t="36.4.3", gpus=["8.7"]), {}, "unsupported-os"),
        (replace(bare(), container=True), {}, "unsupported-os"),
        (replace(bare(), wsl=True), {}, "unsupported-os"),
        (bare(os="amzn", os_version="2"), {}, "unsupported-os"),
        (replace(bare(), root=False), {}, "permission-denied"),
        (bare(gpus=[]), {}, "no-gpu"),
        (bare(gpus=["7.0", "12.0"]), {}, "module-flavour"),
        (bare(gpus=["10.0"]), {"driver_module": "proprietary"}, "module-flavour"),
        (bare(gpus=["10.0"]), {"driver": 550}, "driver-too-old"),
        (bare(gpus=["6.1"]), {"driver": 595}, "bad-setting"),
        (replace(bare(), system_record='{"format": 2}'), {}, "newer-format"),
    ],
)
def test_refusals(host, settings, code):
    with pytest.raises(FindingError) as refusal:
        driver(host, **settings)
    assert [finding.code for finding in refusal.value.findings] == [code]


def test_a_working_driver_is_replaced_only_by_a_named_branch():
    host = described(driver="535.183.01")
    assert driver(host) is None
    assert driver(host, driver=535) is None
    assert driver(host, driver=580).branch == 580


def test_an_installed_driver_is_only_loaded_unless_this_tool_installed_it():
    host = replace(bare(), driver=Driver(smi="not-loaded", libcuda=LIBCUDA))
    assert driver(host).branch is None
    record = json.dumps({"format": 1, "driver": {"branch": 570, "module": "proprietary"}})
    again = driver(replace(host, system_record=record))
    assert (again.branch, again.module) == (570, "proprietary")
    for installing, branch in ((True, None), ("driver", 570)):  # what a power cut interrupted
        record = json.dumps({"format": 1, "installing": installing})
        assert driver(replace(host, system_record=record)).branch == branch


def test_our_working_driver_is_gone_through_again_only_when_its_kernel_or_release_has_moved():
    host = replace(described(driver="580.65.06"), kernel="6.8.0-1-aws")
    host = replace(host, driver=replace(host.driver, flavour="open"))
    first_release = {"branch": 580, "module": "open"}
    proven = first_release | {"kernel": host.kernel, "version": "580.65.06"}

    def planned(about, **fields):
        record = json.dumps({"format": 1, "driver": about})
        return driver(replace(host, system_record=record, **fields)) is not None

    assert not planned(proven)
    assert planned(first_release)
    assert planned(proven, kernel="6.8.0-2-aws")
    assert planned(proven | {"version": "580.10.01"})
    assert not planned(first_release, root=False)
    assert not planned(first_release | {"branch": 570})  # someone has replaced it
