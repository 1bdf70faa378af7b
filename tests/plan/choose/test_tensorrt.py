"""Where a stack's TensorRT comes from."""

import gzip
import json
from dataclasses import replace

import pytest
from packaging.version import Version

from pyinfra_ort_gpu.catalog.feeds import tensorrt_libraries
from pyinfra_ort_gpu.catalog.store import load_catalog
from pyinfra_ort_gpu.model.host import Loader, TensorRt
from pyinfra_ort_gpu.plan.choose.model import ResolverInputs
from pyinfra_ort_gpu.plan.choose.stack import resolve_stack
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.system.repository import carried_tensorrts
from tests.build.test_plan import JETPACK_5, JETPACK_6, installed, steps
from tests.catalog.loopback import serving
from tests.plan.hosts import described, errors, planned, versions

SYSTEM = "/usr/lib/x86_64-linux-gnu"


def having(folder, version="10.9.0", cuda=None, **fields):
    found = TensorRt(Version(version), folder, frozenset(tensorrt_libraries(10)), cuda)
    return replace(described(**fields), tensorrts=(found,))


@pytest.mark.parametrize(
    ("os", "version"), [("ubuntu", "26.04"), ("rhel", "10.0"), ("amzn", "2023"), ("debian", "13")]
)
def test_no_packages_are_planned_where_nvidia_has_none(os, version):
    plan = planned(described(os=os, os_version=version), tensorrt=True)
    assert errors(plan) == {"cuda-unavailable"}
    assert "NVIDIA has no such packages" in plan.findings[0].message
    unpacked = having("/opt/trt/lib", os=os, os_version=version)
    assert planned(unpacked, tensorrt=True).spec.tensorrt.source == "existing"


@pytest.mark.parametrize(
    ("host", "offered", "release"),
    [
        ({}, "10.9.0.34-1+cuda12.8", "1.26.0"),
        ({}, "11.5.0.1-1+cuda13.2", None),
        ({"os": "debian", "os_version": "13"}, "10.16.1.11-1+cuda13.2", "1.32.0"),
    ],
)
def test_the_repositorys_index_outranks_the_table(host, offered, release):
    host = described(**host)
    index = gzip.compress(f"Package: libnvinfer{offered[:2]}\nVersion: {offered}\n".encode())
    with serving() as server:
        for name in ("ubuntu2404", "debian13"):
            server.add(f"/{name}/x86_64/Packages.gz", index)
        settings = parse_settings({"ort_tensorrt": True, "ort_repo_url": server.url})
        inputs = ResolverInputs(load_catalog()).with_lookups(
            tensorrt_versions=carried_tensorrts(host, settings)
        )
    plan = resolve_stack(host, settings.stacks[0], inputs)
    assert (plan.spec and versions(plan)[0]) == release


@pytest.mark.parametrize("folder", ["/opt/trt/lib", SYSTEM])
def test_an_installed_one_comes_before_packages(folder):
    tensorrt = planned(having(folder), tensorrt=True).spec.tensorrt
    assert (tensorrt.source, tensorrt.folder) == ("existing", folder)
    assert not steps(having(folder), tensorrt=True, cuda_source="wheels")


def test_someone_elses_packages_decide_the_cuda_and_are_never_replaced():
    host = having(SYSTEM, cuda=12)
    assert versions(planned(host, tensorrt=True))[0] == "1.26.0"
    for pins in ({"tensorrt": True, "version": "1.32"}, {"tensorrt": "10.14"}):
        assert "the host has 10.9.0 for CUDA 12" in planned(host, **pins).findings[0].message


def test_one_for_another_cuda_stays_in_a_stack_that_already_has_it():
    host = installed(having(SYSTEM, cuda=12), planned(having(SYSTEM), tensorrt=True))
    plan = planned(host, tensorrt=True)
    assert (plan.action, versions(plan)[0]) == ("keep", "1.32.0")


def test_our_packages_follow_the_settings_while_no_generation_uses_them():
    record = json.dumps({"format": 1, "packages": ["libnvinfer10"]})
    host = replace(having(SYSTEM, cuda=12), system_record=record)
    assert planned(host, tensorrt=True, version="1.32").spec.tensorrt.source == "packages"


@pytest.mark.parametrize("pins", [{"version": "1.32"}, {"tensorrt": "10.14"}])
@pytest.mark.parametrize("user", ["current", "previous"])
def test_they_are_not_replaced_under_a_generation(user, pins):
    plan = planned(described(), tensorrt=True, version="1.26")
    record = json.dumps({"format": 1, "packages": ["libnvinfer10"]})
    host = installed(replace(having(SYSTEM, cuda=12), system_record=record), plan)
    assert planned(host, tensorrt=True).action == "keep"
    if user == "previous":
        host = with_previous(installed(host, planned(described(), version="1.26")), plan)
    refused = planned(host, **{"tensorrt": True} | pins)
    assert errors(refused) == {"cuda-unavailable"}
    assert "of stack default uses another one" in refused.findings[0].message
    assert versions(planned(host, tensorrt=True, upgrade=True))[0] == "1.26.0"
    assert planned(host, tensorrt="10.9").action == "install"  # it is the one that is installed


def with_previous(host, plan):
    stack = replace(host.prefix.stacks[0], previous=7, previous_spec=plan.spec)
    return replace(host, prefix=replace(host.prefix, stacks=(stack,)))


def test_what_an_upgrade_by_release_0_1_left_is_kept_or_repaired():
    old, new = (planned(described(), tensorrt=True, version=each) for each in ("1.26", "1.32"))
    passed = with_previous(installed(having(SYSTEM, cuda=13), new), old)
    assert planned(passed, tensorrt=True).action == "keep"
    assert "libnvinfer10" not in "".join(steps(passed, tensorrt=True))
    failed = installed(having(SYSTEM, cuda=13), old)
    assert "libnvinfer10" in "".join(steps(failed, tensorrt=True))


def test_jetpack_6_gets_the_dla_compiler_if_the_board_lacks_it():
    def gets(host, tensorrt=True):
        return "nvidia-l4t-dla-compiler" in "".join(steps(host, tensorrt=tensorrt))

    orin = described(**JETPACK_6)
    cached = Loader(cached=(("libnvdla_compiler.so", "/usr/lib/libnvdla_compiler.so"),))
    assert gets(orin)
    assert not gets(orin, tensorrt=False)
    others = (replace(orin, loader=cached), replace(orin, container=True), described(**JETPACK_5))
    assert not any(map(gets, others))
