import shutil
import struct
import subprocess
from dataclasses import replace

import pytest
from packaging.version import Version

from pyinfra_ort_gpu.catalog import store
from pyinfra_ort_gpu.catalog.index import list_files
from pyinfra_ort_gpu.catalog.measure.inspect import inspect_wheel
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.support.downloads import fetch
from tests.binaries import gpu_code, read_elf
from tests.catalog.standins import ARCH, CUDA_12, MODULE, PROVIDER, fatbin, library, ort_name, wheel


@pytest.fixture
def measure(tmp_path):
    def inspect(content, name=None):
        path = tmp_path / (name or ort_name())
        path.write_bytes(wheel(content) if isinstance(content, dict) else content)
        return inspect_wheel(path)

    return inspect


@pytest.mark.network
def test_a_real_wheel_equals_its_catalogue_row(cache):
    # The hardest kind: it opens cuDNN and cuFFT by names that are split across instructions.
    rows = store.read_catalog(store.PACKAGE_DATA).ort
    (row,) = (one for one in rows if (str(one.version), one.arch) == ("1.32.0", "x86_64"))
    file = row.files[0]
    (url,) = (f.url for f in list_files("onnxruntime-gpu", None) if f.filename == file.filename)
    assert inspect_wheel(fetch(url, file.sha256)) == replace(row, files=(file,))
    assert {"libcudnn.so.9", "libcufft.so.12", "libnvrtc.so.13"} < set(row.libraries)
    shutil.rmtree(cache)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_what_nvcc_was_asked_for_is_what_is_read(tmp_path, measure):
    listed = subprocess.check_output(["nvcc", "--list-gpu-code"], text=True).split()
    if "sm_121" not in listed:
        pytest.skip("needs nvcc 12.9 or later")
    (tmp_path / "kernel.cu").write_text("__global__ void one(float *x) { *x = 1; }")
    (tmp_path / "libcudnn.so.9").write_bytes(library(flags=("-Wl,-soname,libcudnn.so.9",)))
    command = "nvcc -shared -Xcompiler -fPIC kernel.cu -o out -L. -Xlinker --no-as-needed"
    targets = ["75,code=sm_75", "80,code=compute_80", "90a,code=[sm_90a,compute_90a]"]
    options = [f"-gencode=arch=compute_{target}" for target in (*targets, "100f,code=sm_100f")]
    subprocess.run([*command.split(), "-l:libcudnn.so.9", *options], cwd=tmp_path, check=True)
    assert gpu_code(tmp_path / "out") == (("75", "90a", "100f"), ("80", "90a"))
    # Its CUDA runtime is linked statically, so only the PTX tells which CUDA it was.
    build = measure({PROVIDER: (tmp_path / "out").read_bytes()})
    assert f"release {build.cuda}," in subprocess.check_output(["nvcc", "--version"], text=True)


def test_read_elf(tmp_path):
    flags = ("-Wl,-soname,libx.so.1,-z,execstack,--disable-new-dtags,-rpath,$ORIGIN:/opt/a:",)
    source = "long getrandom(void *, unsigned long, unsigned); long f() {return getrandom(0,0,0);}"
    (tmp_path / "a").write_bytes(library(needs=("liby.so.2",), flags=flags, source=source))
    elf = read_elf(tmp_path / "a")
    assert (elf.machine, elf.soname, elf.needed[0]) == (ARCH, "libx.so.1", "liby.so.2")
    assert (elf.rpath, elf.runpath, elf.exec_stack) == (("$ORIGIN", "/opt/a"), (), True)
    assert (elf.glibc, elf.glibcxx) == (Version("2.25"), None)
    assert gpu_code(tmp_path / "a") == ((), ())


def test_a_jetpack_4_wheel(measure):
    needs = ("libcudart.so.10.2", "libcublas.so.10", "libcudnn.so.8", "libcuda.so.1")
    tensorrt = library(needs=("libnvinfer.so.8",))
    members = {
        PROVIDER: library(needs=needs, fatbin=fatbin(sass=(53, 62, 72))),
        PROVIDER.replace("cuda", "tensorrt"): tensorrt,
    }
    for name, content in members.items():
        members[name] = content[:18] + struct.pack("<H", 183) + content[20:]  # EM_AARCH64
    content = wheel(members, ["numpy (>=1.19)", "sympy; extra == 'symbolic'"])
    build = measure(content, "onnxruntime_gpu-1.11.0-cp36-cp36m-linux_aarch64.whl")
    assert (build.arch, str(build.cuda), build.cudnn_major) == ("aarch64", "10.2", 8)
    assert build.libraries == ("libcublas.so.10", "libcudart.so.10.2", "libcudnn.so.8")
    assert (build.sass, build.ptx, build.tensorrt_major) == (("53", "62", "72"), (), 8)
    assert (build.requires, build.c_library) == (("numpy>=1.19",), False)


def test_a_provider_inside_the_python_module(measure):
    assert measure({MODULE: library(needs=CUDA_12, fatbin=fatbin())}).sass == ("75",)


def test_libraries_opened_from_python(measure):
    preload = "a = CDLL('libcudart.so.11.0', mode=RTLD_GLOBAL)\nb = CDLL(\"libcudnn.so.8\")"
    build = measure({PROVIDER: library(fatbin=fatbin()), "capi/_ld_preload.py": preload})
    assert build.libraries == ("libcudart.so.11.0", "libcudnn.so.8")


def test_libraries_opened_by_the_provider(measure):
    names = ["libcudnn", "dnn.so.9", "libcufft.so.11", "libnvrtc.so.12", "libnvrtc.so.13"]
    names += ["libcudart.so.13", "libcuda.so.1", "libcurand", "libsoft.so.7"]
    source = "const char *names[] = {" + ",".join(f'"{name}"' for name in names) + "};"
    build = measure({PROVIDER: library(needs=CUDA_12[:1], source=source, fatbin=fatbin())})
    assert build.libraries == (
        "libcudart.so.12",
        "libcudnn.so.9",
        "libcufft.so.11",
        "libnvrtc.so.12",
    )


@pytest.mark.parametrize(
    ("info", "folder", "isa", "cuda"),
    [
        ("12.4.131", "/usr/local/cuda-12.6/lib64", (8, 5), "12.4"),
        ("", "/usr/local/cuda-12.6/lib64", (8, 5), "12.6"),
        ("", "/lib", (8, 7), "12.8"),
        ("11.8", "/lib", (9, 0), "12.0"),
    ],
)
def test_which_cuda_it_was_built_with(measure, info, folder, isa, cuda):
    members = {
        PROVIDER: library(needs=CUDA_12, fatbin=fatbin(ptx=(75,), isa=isa)),
        MODULE: library(flags=(f"-Wl,-rpath,{folder}",)),
        "capi/build_and_package_info.py": f"cuda_version = '{info}'",
    }
    assert str(measure(members).cuda) == cuda


@pytest.mark.parametrize(("tags", "rpath"), [("disable", ("/opt/cuda",)), ("enable", ())])
def test_only_an_absolute_rpath_outranks_the_environment(measure, tags, rpath):
    module = library(flags=(f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN:/opt/cuda",))
    build = measure({PROVIDER: library(needs=CUDA_12, fatbin=fatbin()), MODULE: module})
    assert build.rpath == rpath


def test_unusable_wheels_are_explained(measure, cache):
    provider = library(needs=CUDA_12, fatbin=fatbin())
    good = wheel({PROVIDER: provider})
    cases = [
        ("CPU-only", {MODULE: library()}, None),
        ("no GPU code", {PROVIDER: library(needs=CUDA_12)}, None),
        ("does not use cuDNN", {PROVIDER: library(needs=CUDA_12[:1], fatbin=fatbin())}, None),
        ("not a readable ELF", {PROVIDER: b"text"}, None),
        ("not a readable ELF", {PROVIDER: provider[:900]}, None),
        ("GPU code is damaged", {PROVIDER: library(fatbin=fatbin()[:-8])}, None),
        ("cannot be unpacked", good[:-200], None),
        ("cannot be unpacked", good.replace(b"libcudnn", b"libcudnm"), None),
        ("not a valid wheel", good, "download.whl"),
        ("its name does not say", good, ort_name().replace(ARCH, "ppc64le")),
    ]
    for reason, content, name in cases:
        with pytest.raises(FindingError, match=reason) as caught:
            measure(content, name)
        assert caught.value.findings[0].code == "wheel-defect"
    assert list(cache.iterdir()) == []
