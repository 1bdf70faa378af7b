"""TensorRT from stand-in packages, which load and compute nothing."""

import pytest

from lab import Link, Package
from lab.libraries import Library
from pyinfra_ort_gpu.onhost.checks.judge import ProbeRun, judge
from tests.lab.stacks import CURRENT, deploy, findings, manifest, succeeded
from tests.lab.systems import packages, upgrade

PARTS = {
    "libnvinfer10": "libnvinfer",
    "libnvinfer-plugin10": "libnvinfer_plugin",
    "libnvonnxparsers10": "libnvonnxparser",
}


def tensorrt(target, version, cuda):
    for name, stem in PARTS.items():
        real = f"{stem}.so.{version.rpartition('.')[0]}"
        files = {
            f"{target.libdir}/{real}": Library(f"{stem}.so.10", f"{version}+{cuda}").build(),
            f"{target.libdir}/{stem}.so.10": Link(real),
        }
        yield Package(name, f"{version}-1+cuda{cuda}", files, after_install="ldconfig")


@pytest.mark.slow
def test_it_is_the_variant_for_the_stacks_cuda_and_stays_so(lab, stack_image, index):
    offers = [("10.9.0.34", "12.8"), ("10.14.1.48", "12.9"), ("10.16.1.11", "13.2")]
    server, hosts = lab.serve(), {}
    for identity in ("ubuntu-22.04", "rocky-9"):
        host = hosts[identity] = lab.start(identity, stack_image, layered=True).become(identity)
        extra = [package for offer in offers for package in tensorrt(host.target, *offer)]
        nvidia = lab.cuda_repository(identity, extra=extra, server=server)
    data = {"repo_url": nvidia.base_url, "repo_fingerprint": nvidia.fingerprint, "tensorrt": True}
    hosts["rocky-9"].run("touch /etc/dnf/dnf.conf; chmod 600 /etc/dnf/dnf.conf")
    succeeded(deploy(lab, list(hosts.values()), index, **data))
    assert hosts["rocky-9"].run("stat -c %a /etc/dnf/dnf.conf").stdout == "600\n"
    for identity, host in hosts.items():
        assert "10.14.1" in host.run(f"readlink -f {CURRENT}/libs/libnvonnxparser.so.10").stdout
        upgrade(host, identity)
        installed = packages(host)
        assert {installed[name][-8:] for name in PARTS} == {"cuda12.9"}

    host = hosts["ubuntu-22.04"]
    host.run(f"rm {host.target.libdir}/libnvinfer.so.10.14.1")
    succeeded(deploy(lab, host, index, **data))
    assert host.exists(f"{CURRENT}/libs/libnvinfer.so.10")

    # Neither an upgrade nor a removal takes it from a stack, even one that root knows nothing of.
    before = packages(host)
    upgrade_to_13 = {"version": "1.32", "check": "false", **data}
    assert findings(deploy(lab, host, index, **upgrade_to_13)) == ["cuda-unavailable"]
    host.run("install -d -m 700 -o plain /srv/team /srv/team/a")
    theirs = {"options": {"user": "plain"}, "prefix": "/srv/team/a/stacks"}
    succeeded(deploy(lab, host, index, tensorrt=True, **theirs))
    removal = succeeded(deploy(lab, host, job="remove"))
    assert packages(host) == before
    assert "generation 1 of /srv/team/a/stacks/default" in removal.output
    refused = deploy(lab, host, index, **upgrade_to_13)
    assert (findings(refused), packages(host)) == (["package-failed"], before)
    assert "generation 1 of /srv/team/a/stacks/default" in refused.output

    host.run("mv /srv/team /srv/backup")  # a copy cannot run, so it needs nothing
    succeeded(deploy(lab, host, job="remove"))
    assert not set(PARTS) & set(packages(host))


@pytest.mark.slow
@pytest.mark.parametrize("identity", ["ubuntu-22.04", "rocky-9"])
def test_a_stack_gets_its_own_back_and_may_move_once_it_lets_go(lab, stack_image, index, identity):
    host = lab.start("host", stack_image, layered=True).become(identity)
    old, new = (
        [*tensorrt(host.target, *offer)]
        for offer in (("10.14.1.48", "12.9"), ("10.16.1.11", "13.2"))
    )
    nvidia = lab.cuda_repository(identity, extra=old + new)
    data = {"repo_url": nvidia.base_url, "repo_fingerprint": nvidia.fingerprint}
    succeeded(deploy(lab, host, index, tensorrt=True, **data))
    host.install(*new)  # as a failed upgrade by release 0.1 did
    assert packages(host)["libnvinfer10"].endswith("cuda13.2")
    succeeded(deploy(lab, host, index, tensorrt=True, **data))
    assert packages(host)["libnvinfer10"].endswith("cuda12.9")

    succeeded(deploy(lab, host, index, tensorrt=False, keep=1, **data))
    succeeded(deploy(lab, host, index, tensorrt=True, version="1.32", keep=1, **data))
    assert packages(host)["libnvinfer10"].endswith("cuda13.2")


@pytest.mark.slow
def test_someone_elses_packages_are_used_as_they_are(lab, stack_image, index):
    host = lab.start("host", stack_image, layered=True).become("ubuntu-22.04")
    offers = [("10.9.0.34", "12.8"), ("10.16.1.11", "13.2")]
    extra = [package for offer in offers for package in tensorrt(host.target, *offer)]
    nvidia = lab.cuda_repository("ubuntu-22.04", "12.8", extra=extra)
    nvidia.add_to(host)
    wanted = " ".join(f"{name}=10.9.0.34-1+cuda12.8" for name in PARTS)
    host.run(f"apt-get update && apt-get install -y libcudnn9-cuda-12 {wanted}")
    before = packages(host)
    data = {"repo_url": nvidia.base_url, "repo_fingerprint": nvidia.fingerprint, "tensorrt": True}
    succeeded(deploy(lab, host, index, upgrade=True, **data))
    installed = manifest(host)
    assert (installed["ort"]["version"], installed["tensorrt"]["source"]) == ("1.26.0", "existing")
    assert (packages(host), host.run("apt-mark showhold").stdout) == (before, "")


@pytest.mark.parametrize(
    ("provider", "loaded", "codes"),
    [
        ("TensorrtExecutionProvider", ["/trt/libnvinfer.so.10"], []),
        ("CUDAExecutionProvider", ["/trt/libnvinfer.so.10"], ["cpu-fallback"]),
        ("TensorrtExecutionProvider", [], ["library-missing"]),
        ("TensorrtExecutionProvider", ["/other/libnvinfer.so.10"], ["library-stray"]),
    ],
)
def test_only_its_own_provider_and_library_count(provider, loaded, codes):
    seen = {"provider": provider, "error": 0.0, "library": "libnvinfer."}
    events = [{"step": "TensorRT", "seen": seen, "loaded": loaded}, {"result": None}]
    run = ProbeRun({"index": 0, "name": "T4"}, events, 0, "")
    job = {"libraries": {"libnvinfer.so.10": "/trt/libnvinfer.so.10"}, "cuda_major": 12}
    assert [finding["code"] for finding in judge(run, job)] == codes
