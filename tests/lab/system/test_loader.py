"""ort_ld_so: what NVIDIA's packages do to the loader and /usr/local/cuda is undone for good."""

import pytest

from lab import libraries
from tests.lab.systems import (
    DEPLOY,
    REMOVE,
    assert_unchanged,
    cached,
    cuda_link,
    packages,
    settings,
    state,
    upgrade,
)

pytestmark = pytest.mark.network

STACKS = {"old": {"ort_version": "1.18.1"}, "new": {"ort_version": "1.26.0"}}
LIB = "targets/x86_64-linux/lib"


@pytest.mark.slow
def test_two_toolkits_stay_off_the_loader_through_upgrades_and_go_without_a_trace(lab):
    server = lab.serve()
    ubuntu, rhel = (
        lab.cuda_repository(identity, "11.8", "12.2", "12.8", server=server, cudnn={})
        for identity in ("ubuntu-22.04", "rocky-8")
    )
    identities = {"bare": "ubuntu-22.04", "debs": "ubuntu-22.04", "runfile": "rocky-8"}
    _, debs, runfile = fleet = [lab.start(name).become(each) for name, each in identities.items()]
    ubuntu.add_to(debs, "cuda-libraries-12-2")
    runfile.run("cd /usr/local && mkdir cuda-12.1 && ln -s cuda-12.1 cuda")
    (runtime,) = libraries.cuda("cudart", "12.1", "12.1.105")
    runfile.write(f"/usr/local/cuda/{LIB}/{runtime.soname}", runtime.build().read_bytes())
    data = settings(lab, ubuntu, "1.18.1", "1.26.0") | {"ort_stacks": STACKS}
    for host in fleet:  # ORT 1.18 cannot start without a libcuda
        host.fake_gpu(releases=["1.18.1"])
        host.run("rm -r /sys/bus/pci/devices/* /proc/driver/nvidia /usr/bin/nvidia-smi")
    original = [state(host) for host in fleet]
    seen = [(cached(host), cuda_link(host)) for host in fleet]
    assert [link for _, link in seen] == ["", "/usr/local/cuda-12.2", "/usr/local/cuda-12.1"]

    result = lab.pyinfra(fleet, DEPLOY, data=data)
    assert result.returncode == 0, result
    for host in fleet:
        assert {"libcublas-11-8", "libcublas-12-8"} <= set(packages(host))
        for stack, minor in (("old", "11.8"), ("new", "12.8")):
            library = host.run(f"realpath /opt/ort-gpu/{stack}/current/libs/libcublas.so").stdout
            assert library.startswith(f"/usr/local/cuda-{minor}/")
    assert [(cached(host), cuda_link(host)) for host in fleet] == seen

    for repository in (ubuntu, rhel):
        repository.upgrade("config-common|cudart-1[12]-8")
    for host in fleet:
        before = packages(host)
        upgrade(host, identities[host.name])
        for name in ("cuda-toolkit-12-8-config-common", "cuda-toolkit-11-config-common"):
            assert packages(host)[name] != before[name]
    assert [(cached(host), cuda_link(host)) for host in fleet] == seen
    assert debs.run("realpath /usr/local/cuda-12").stdout == "/usr/local/cuda-12.2\n"

    runfile.run("dnf --noplugins -y reinstall cuda-toolkit-12-8-config-common")
    assert cuda_link(runfile) == "/usr/local/cuda-12.8"
    result = lab.pyinfra(runfile, DEPLOY, data=data)
    assert result.returncode == 0, result
    assert (cached(runfile), cuda_link(runfile)) == seen[2]

    result = lab.pyinfra(fleet, REMOVE, data=data | {"ort_stack": "old,new"})
    assert result.returncode == 0, result
    for host, (installed, cache, files) in zip(fleet, original, strict=True):
        assert set(packages(host)) == set(installed)
        assert cached(host) == cache
        assert sorted(state(host)[2] ^ files) == []


@pytest.mark.slow
def test_the_modes_converge_both_ways_on_a_host_with_its_own_toolkit(lab, host):
    repository = lab.cuda_repository("ubuntu-24.04", "12.8", real=["cudart"])
    repository.add_to(host.become("ubuntu-24.04"), "cuda-libraries-12-8", "libcudnn9-cuda-12")
    host.run("mkdir -p /usr/local/nvidia/lib64")
    host.write("/etc/ld.so.conf.d/nvidia.conf", "/usr/local/nvidia/lib64\n/usr/local/cuda/lib64\n")
    original = state(host)
    data = settings(lab, repository)
    runtime = "python3 -c 'import ctypes; ctypes.CDLL(\"libcudart.so.12\")'"

    def deploy(mode):
        result = lab.pyinfra(host, DEPLOY, data=data | {"ort_ld_so": mode})
        assert result.returncode == 0, result

    deploy("isolated")
    assert state(host) == original
    assert not any(request.path.endswith(".pub") for request in repository.server.requests)

    deploy("strict")
    assert all("libcudnn" in path for path in cached(host))
    assert host.run(runtime, check=False).returncode == 1
    assert host.read("/etc/ld.so.conf.d/nvidia.conf").startswith("/usr/local/nvidia/lib64\n#")
    assert cuda_link(host) == "/usr/local/cuda-12.8"
    assert_unchanged(lab, [host], data | {"ort_ld_so": "strict"})

    deploy("default")
    winner = next(path for path in cached(host) if path.endswith("/libcudart.so.12"))
    assert winner == "/opt/ort-gpu/default/current/libs/libcudart.so.12"
    host.run(runtime)
    # The cache changed after the verification, which is therefore repeated once.
    assert_unchanged(lab, [host], data | {"ort_ld_so": "default"}, commands=2)

    deploy("isolated")
    assert state(host) == original

    deploy("default")
    assert lab.pyinfra(host, REMOVE, data=data).returncode == 0
    assert state(host) == original
