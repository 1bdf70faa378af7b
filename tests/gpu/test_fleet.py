"""One fleet of SSH hosts on this machine's GPU, from its first deploy to its removal.

ORT_GPU_TEST_DEBS names a folder of NVIDIA's debs for CUDA 13, to use in place of its repository.
ORT_GPU_TEST_UBUNTU names a root file system of Ubuntu 24.04 with sshd and Python, and without CUDA.
Debian 11 has no distutils, so its plain user gets a standalone Python, which uv downloads.
The tests share the fleet, so the removal comes last.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab import real_gpu
from pyinfra_ort_gpu.onhost.checks.models import CONV
from tests.lab import systems
from tests.lab.stacks import manifest

pytestmark = pytest.mark.gpu
UBUNTU = os.environ.get("ORT_GPU_TEST_UBUNTU")


@dataclass(frozen=True)
class Member:
    """A host, how the deploy logs in, and each stack's CUDA major and source."""

    image: str | None
    user: str
    stacks: dict[str, tuple[str, str]]

    @property
    def prefix(self):
        return "/home/plain/.local/share/ort-gpu" if self.user == "plain" else "/opt/ort-gpu"


FLEET = {
    "ubuntu-24.04": Member(
        UBUNTU and os.path.abspath(UBUNTU), "root", {"default": ("13", "packages")}
    ),
    "debian-11": Member("bullseye", "plain", {"default": ("12", "wheels")}),
    "debian-12": Member(
        "bookworm", "deploy", {"default": ("13", "packages"), "older": ("12", "wheels")}
    ),
    "debian-13": Member("trixie", "root", {"default": ("13", "packages")}),
}
STACKS = [(name, stack) for name, member in FLEET.items() for stack in member.stacks]
# The other hosts get no setting. Both stacks with CUDA 12 use one minor, to keep the index small.
OWN_SETTINGS = {
    "debian-11": {"ort_cuda": "12.8"},
    "debian-12": {
        "ort_stacks": {"default": {}, "older": {"ort_cuda": "12.8", "ort_cuda_source": "wheels"}}
    },
}

# Prints the provider, and the files of CUDA and cuDNN that the process has loaded.
CONVOLVE = """
import re, numpy, onnxruntime
session = onnxruntime.InferenceSession("/srv/conv.onnx", providers=["CUDAExecutionProvider"])
ones = {given.name: numpy.ones(given.shape, "float32") for given in session.get_inputs()}
numpy.testing.assert_allclose(session.run(None, ones)[0], 27, rtol=1e-3)
print(session.get_providers()[0])
maps = open("/proc/self/maps").read()
print(*set(re.findall(r"/\\S*/lib(?:cudart|cublas|cudnn)\\.so\\S*", maps)))
"""


class Fleet:
    def __init__(self, lab):
        self.lab = lab
        self.hosts = {}
        for name, member in FLEET.items():
            if member.image:
                self.hosts[name] = real_gpu.start(lab, name, member.image)
        self.report = lab.folder / "fleet.json"
        self.data = {"ort_report": self.report, **self._sources()}
        self.before = {name: systems.state(host) for name, host in self.hosts.items()}
        self.first_run = self.run(systems.DEPLOY)

    def _sources(self):
        """The settings that replace the package index and NVIDIA's repository with local ones."""
        data = {}
        wheels = os.environ.get("ORT_GPU_TEST_INDEX")
        if wheels:
            data["ort_index_url"] = self.lab.serve(Path(wheels).absolute()).index_url
        debs = os.environ.get("ORT_GPU_TEST_DEBS")
        if debs:
            distros = ["ubuntu-24.04", "debian-12", "debian-13"]
            repository = real_gpu.cuda_repository(self.lab, Path(debs), distros)
            data["ort_repo_url"] = repository.base_url
            data["ort_repo_fingerprint"] = repository.fingerprint
        return data

    def run(self, deploy):
        """Run a deploy on all hosts, and return each one's part of the report."""
        hosts = {}
        for name, host in self.hosts.items():
            member = FLEET[name]
            login = host.data(member.user, sudo=member.user == "deploy")
            hosts[host] = login | OWN_SETTINGS.get(name, {})
            if deploy == systems.REMOVE:
                hosts[host]["ort_stack"] = list(member.stacks)
        result = self.lab.pyinfra(hosts, deploy, data=self.data, timeout=1800)
        print(result.output)
        return {host["name"]: host for host in json.loads(self.report.read_text())["hosts"]}

    def host(self, name):
        if name not in self.hosts:
            pytest.skip("ORT_GPU_TEST_UBUNTU names no root file system")
        return self.hosts[name]


@pytest.fixture(scope="module")
def fleet(lab):
    with lab.scope():
        yield Fleet(lab)


@pytest.fixture(scope="module")
def repeated(fleet):
    """What each host's system was like before a second deploy, and that deploy's report."""
    states = {name: systems.state(host) for name, host in fleet.hosts.items()}
    return states, fleet.run(systems.DEPLOY)


@pytest.fixture(scope="module")
def removed(fleet):
    return fleet.run(systems.REMOVE)


def statuses(report):
    assert report["ok"], report["findings"]
    return {stack["name"]: stack["status"] for stack in report["stacks"]}


@pytest.mark.parametrize("name", FLEET)
def test_the_first_deploy_verifies_every_stack(fleet, name):
    fleet.host(name)
    report, expected = fleet.first_run[name], FLEET[name].stacks
    assert statuses(report) == dict.fromkeys(expected, "verified")
    for stack in report["stacks"]:
        assert (stack["cuda"].split(".")[0], stack["cuda_source"]) == expected[stack["name"]]


@pytest.mark.parametrize(("name", "stack"), STACKS)
def test_an_unprivileged_program_computes_with_its_own_stacks_libraries(fleet, name, stack):
    host, member = fleet.host(name), FLEET[name]
    major, source = member.stacks[stack]
    host.write("/srv/conv.onnx", CONV.encode())
    host.write("/srv/convolve.py", CONVOLVE)
    user = "plain" if member.user == "plain" else "nobody"
    drop_root = f"setpriv --reuid={user} --regid=$(id -g {user}) --clear-groups"
    python = f"{member.prefix}/{stack}/current/bin/python"
    provider, *loaded = host.run(
        f"cd /; {drop_root} env -i {python} /srv/convolve.py"
    ).stdout.split()

    assert provider == "CUDAExecutionProvider"
    places = {Path(path).name.split(".")[0]: path for path in loaded}
    assert len(places) == len(loaded) == 3
    own = f"{member.prefix}/{stack}/"
    cuda = f"/usr/local/cuda-{major}." if source == "packages" else own
    assert places["libcudnn"].startswith(own)
    for library in ("libcudart", "libcublas"):
        assert places[library].startswith(cuda)
        assert f".so.{major}" in places[library]


@pytest.mark.parametrize("name", FLEET)
def test_other_programs_see_no_cuda_and_no_package_is_replaced(fleet, name):
    host = fleet.host(name)
    packages, cached, _ = fleet.before[name]
    assert systems.cached(host) == cached
    assert systems.cuda_link(host) == ""
    assert packages.items() <= systems.packages(host).items()


@pytest.mark.parametrize("name", FLEET)
def test_a_repeat_verifies_and_changes_nothing(fleet, repeated, name):
    host, member = fleet.host(name), FLEET[name]
    states, reports = repeated
    assert statuses(reports[name]) == dict.fromkeys(member.stacks, "verified")
    assert not reports[name]["changed"]
    assert systems.state(host) == states[name]
    for stack in member.stacks:
        assert manifest(host, f"{member.prefix}/{stack}/current")["generation"] == 1


@pytest.mark.parametrize("name", FLEET)
def test_removal_leaves_the_host_as_it_was(fleet, removed, name):
    host, member = fleet.host(name), FLEET[name]
    assert statuses(removed[name]) == dict.fromkeys(member.stacks, "removed")
    assert systems.state(host) == fleet.before[name]
    assert not host.run(f"find {member.prefix} /usr/local -name '*.so*'", check=False).stdout
    assert "GPU 0" in host.run("nvidia-smi -L").stdout
