"""JetPack's components through real apt on arm64 hosts, and wheels that belong to another JetPack.

The wheels here are shells with real sonames and GPU code headers, and a lab Jetson has no GPU. So
a deploy installs the packages and the wheel, and then rightly fails its verification.
"""

import json

import pytest

from lab import Package, libraries
from lab.identities import jetpack_of
from lab.nvidia import PIN
from pyinfra_ort_gpu.catalog.feeds import tensorrt_libraries
from tests.catalog.standins import PROVIDER, fatbin
from tests.lab.systems import DEPLOY, cached, codes, cuda_link, packages

pytestmark = pytest.mark.network


def jetson_wheel(lab, folder, cuda, cudnn, sass, version="1.17.0", python="cp311", tensorrt=()):
    needs = [
        library
        for component in ("cudart", "cublas", "cufft", "curand")
        for library in libraries.cuda(component, cuda, f"{cuda}.1")
    ]
    needs.append(libraries.cudnn(cudnn, int(cuda[:2]))[0])
    needs += tensorrt
    code = ",".join(map(str, fatbin(sass)))
    source = f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{code}}};'
    provider = libraries.Library(PROVIDER.rpartition("/")[2], needs=tuple(needs), source=source)
    files = {PROVIDER: provider.build(arch="aarch64").read_bytes()}
    if tensorrt:
        files[PROVIDER.replace("_cuda", "_tensorrt")] = files[PROVIDER]
    folder.mkdir(exist_ok=True)
    tag = f"{python}-{python}-linux_aarch64"
    return lab.wheels.build(folder, "onnxruntime-gpu", version, files, tag=tag)


@pytest.mark.slow
def test_each_jetpack_gets_the_components_of_its_own_release(lab, tmp_path):
    server, hosts = lab.serve(), {}
    boards = {"nano": ("32.7.1", 53), "xavier": ("35.4.1", 72), "orin": ("36.4.3", 87)}
    for board, (l4t, sass) in boards.items():
        sources = lab.jetson_repositories(l4t, board, server=server)
        container = board == "xavier"  # an l4t-base image, which lists no repository
        host = lab.start(board, "bookworm-arm64")
        host.become_jetson(l4t, board, container=container, sources=() if container else sources)
        jetpack = jetpack_of(l4t)
        wheel = jetson_wheel(lab, tmp_path / board, jetpack.cuda, jetpack.cudnn, [sass])
        hosts[host] = {"ort_wheel": wheel}
    nano, xavier, orin = hosts
    # Someone has followed the instructions for servers, whose packages have the same names.
    sbsa = lab.cuda_repository("ubuntu-22.04", "12.6", arch="aarch64", releases=())
    sbsa.upgrade()
    sbsa.add_to(orin)
    orin.write("/etc/apt/preferences.d/cuda-repository-pin-600", PIN)
    uv = lab.wheels.wheelhouse("1.32.0", arch="aarch64")
    data = {
        "ort_index_url": lab.serve(uv).index_url,
        "ort_repo_url": server.url,
        "ort_repo_fingerprint": sources[0].fingerprint,
    }

    result = lab.pyinfra(hosts, DEPLOY, data=data)
    for host in hosts:
        jetpack = jetpack_of(boards[host.name][0])
        home, have = f"/usr/local/cuda-{jetpack.cuda}", packages(host)
        assert codes(result, host) == {"broken-install"}, result  # the shell cannot be imported
        assert host.exists(f"{home}/targets/aarch64-linux/lib/libcurand.so.10")
        assert not host.exists(f"{home}/targets/sbsa-linux")
        (cudnn,) = (version for name, version in have.items() if name.startswith("libcudnn"))
        assert cudnn.startswith(jetpack.cudnn)
        assert any("/libcublas.so" in path for path in cached(host)), "JetPack registers it"
        assert not host.exists("/opt/ort-gpu/default/current")
    assert cuda_link(orin) == "/usr/local/cuda-12.6"
    assert not any(name.startswith("nvidia-l4t") for name in packages(xavier))
    assert [host.exists("/etc/apt/sources.list.d/ort-gpu.list") for host in hosts] == [0, 1, 0]
    assert not any(request.path.endswith(".deb") for request in sbsa.server.requests)

    plans = lab.ort_gpu("plan", lab.inventory(hosts, data), "--json").json()["hosts"]
    assert [(plan["ok"], plan["system"]) for plan in plans] == [(True, [])] * 3

    login = lab.ort_gpu("plan", lab.inventory(nano, data, user="plain"), "--json").json()
    assert [finding["code"] for finding in login["hosts"][0]["findings"]] == ["gpu-permission"]


@pytest.mark.slow
def test_tensorrt_brings_the_dla_compiler_of_the_boards_own_release(lab, tmp_path):
    dla, server = "nvidia-l4t-dla-compiler", lab.serve()
    library = libraries.Library("libnvdla_compiler.so").build(arch="aarch64")
    files = {"/usr/lib/aarch64-linux-gnu/nvidia/libnvdla_compiler.so": library}
    extra = [
        Package(dla, version, files, [f"nvidia-l4t-core (= {version})"], after_install="ldconfig")
        for version in ("36.4.3-20240101000000", "36.4.7-20240101000000")
    ]
    for soname, name in tensorrt_libraries(10).items():
        library = libraries.Library(soname).build(arch="aarch64")
        files = {f"/usr/lib/aarch64-linux-gnu/{soname}": library}
        extra.append(Package(name, "10.3.0.30-1+cuda12.5", files))
    sources = lab.jetson_repositories("36.4.3", server=server, extra=extra)
    host = lab.start("orin", "bookworm-arm64").become_jetson("36.4.3", sources=sources)
    linked = [libraries.Library("libnvinfer.so.10")]
    data = {
        "ort_wheel": jetson_wheel(lab, tmp_path, "12.6", "9.3.0", [87], tensorrt=linked),
        "ort_index_url": lab.serve(lab.wheels.wheelhouse("1.32.0", arch="aarch64")).index_url,
        "ort_repo_url": server.url,
        "ort_repo_fingerprint": sources[0].fingerprint,
        "ort_tensorrt": True,
    }
    assert codes(lab.pyinfra(host, DEPLOY, data=data), host) == {"broken-install"}
    assert packages(host)[dla] == packages(host)["nvidia-l4t-core"] == "36.4.3-20240101000000"
    (plan,) = lab.ort_gpu("plan", lab.inventory(host, data), "--json").json()["hosts"]
    assert (plan["ok"], plan["system"]) == (True, [])


@pytest.mark.parametrize(
    ("l4t", "cuda", "cudnn", "sass", "code", "words"),
    [
        ("35.4.1", "10.2", "8.2.1", [72, 87], "jetpack-mismatch", "JetPack 5.1.2 has CUDA 11.4"),
        ("36.4.0", "12.2", "8.9.4", [87], "jetpack-mismatch", "JetPack 6.1 has cuDNN 9.3"),
        ("36.4.0", "12.6", "9.3.0", [80, 86], "no-kernel-image", "sm_87"),
    ],
)
def test_a_wheel_for_another_jetson_is_refused(lab, tmp_path, l4t, cuda, cudnn, sass, code, words):
    orin = {"os": "ubuntu", "os_version": jetpack_of(l4t).ubuntu, "arch": "aarch64"}
    hosts = tmp_path / "hosts.json"
    hosts.write_text(json.dumps(orin | {"l4t": l4t, "gpus": ["8.7"], "pythons": ["3.11"]}))
    wheel = jetson_wheel(lab, tmp_path, cuda, cudnn, sass)
    result = lab.ort_gpu("plan", "--hosts", hosts, "--data", f"ort_wheel={wheel}", "--json")
    assert result.returncode == 1, result
    findings = result.json()["hosts"][0]["findings"]
    assert any(each["code"] == code and words in each["message"] for each in findings), findings
