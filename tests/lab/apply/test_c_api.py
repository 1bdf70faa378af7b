"""The real libonnxruntime in a stack, on the CPU. Only its header is a stand-in."""

import subprocess
import tarfile

import pytest

from lab.cache import tool
from tests.lab.build import sources
from tests.lab.stacks import CURRENT, deploy, findings, manifest, succeeded

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(release C)
find_package(onnxruntime 1.20 REQUIRED)
add_executable(release release.c)
target_link_libraries(release onnxruntime::onnxruntime)
"""
# It asks for cuDNN by name, as the CUDA provider does, and prints the file that it got.
PRINT_LOADED = """
#include <dlfcn.h>
#include <link.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
int main(void) {
  struct link_map *cudnn = dlopen("libcudnn.so.9", RTLD_LAZY);
  const char *release = OrtGetApiBase()->GetVersionString();
  return printf("%s %s\\n", release, cudnn ? cudnn->l_name : "none") < 0;
}
"""


def archive(path, members):
    with tarfile.open(path, "w:gz", compresslevel=1) as packed:
        for name, source in members.items():
            packed.add(source, name)


@pytest.mark.slow
def test_programs_build_against_the_stack_and_run_with_it(lab, index, tmp_path):
    """They are compiled here, in a prefix that this machine and the host both see."""
    prefix = lab.serve().folder
    host = lab.start("host", writable_binds={"/srv": prefix})
    mirror = lab.serve()
    archive(mirror.folder / "onnxruntime-1.26.0.tar.gz", {"onnxruntime-1.26.0": sources.SOURCE})
    data = {"version": "1.26.0", "c_api": True, "wheel_mirror": mirror.url, "prefix": "/srv/ort"}
    succeeded(deploy(lab, host, index, **data))

    current = prefix / "ort/default/current"
    (tmp_path / "release.c").write_text(sources.PRINT_RELEASE)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    flags = tool("pkg-config", "--cflags", "--libs", current / "lib/pkgconfig/libonnxruntime.pc")
    tool("gcc", tmp_path / "release.c", "-o", prefix / "by-pkg-config", *flags.split())
    tool("cmake", "-S", tmp_path, "-B", prefix / "cmake", f"-DCMAKE_PREFIX_PATH={current}")
    tool("cmake", "--build", prefix / "cmake")
    run = "env -i /srv/ort/default/current/bin/ort-run"
    assert host.run(f"{run} /srv/by-pkg-config; {run} /srv/cmake/release").stdout == "1.26.0\n" * 2
    host.run(f"{run} /bin/sh -c 'test -f $PKG_CONFIG_PATH/libonnxruntime.pc'")

    # The same release behind the name, but not the one that computes.
    library = next(current.glob("lib/python*/site-packages/onnxruntime/capi/libonnxruntime.so.*"))
    library.unlink()
    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
    broken = deploy(lab, host, index, job="verify", **data)
    assert broken.returncode == 1
    assert "C API failed on the CPU" in broken.output

    succeeded(deploy(lab, host, index, **data))
    assert host.run(f"{run} /srv/by-pkg-config").stdout == "1.26.0\n"
    assert len(mirror.requests) == 1


def test_a_program_outlives_its_generation_and_finds_cuda_by_itself(lab, index, tmp_path):
    prefix = lab.serve().folder
    prefix.chmod(0o755)
    host = lab.start("host", writable_binds={"/srv": prefix})
    data = {"c_api": sources.HEADERS, "prefix": "/srv/ort", "keep": 1}
    succeeded(deploy(lab, host, index, version="1.26.0", **data))

    first = (prefix / "ort/default/current").resolve()
    (tmp_path / "release.c").write_text(PRINT_LOADED)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    flags = tool("pkg-config", "--cflags", "--libs", first / "lib/pkgconfig/libonnxruntime.pc")
    tool("gcc", tmp_path / "release.c", "-o", prefix / "by-pkg-config", *flags.split())
    tool("cmake", "-S", tmp_path, "-B", prefix / "cmake", f"-DCMAKE_PREFIX_PATH={first}")
    tool("cmake", "--build", prefix / "cmake")
    programs = "env -i /srv/by-pkg-config && env -i /srv/cmake/release"
    libs = "/srv/ort/default/generations/{}/libs/libcudnn.so.9"
    assert host.run(programs, user="plain").stdout == f"1.26.0 {libs.format(1)}\n" * 2

    succeeded(deploy(lab, host, index, version="1.32.0", **data))
    assert not first.exists()
    assert host.run(programs, user="plain").stdout == f"1.32.0 {libs.format(2)}\n" * 2


def test_given_headers_need_no_download(lab, serving, index):
    mirror = lab.serve()
    succeeded(deploy(lab, serving, index, c_api=sources.HEADERS, wheel_mirror=mirror.url))
    header = sources.HEADERS / "onnxruntime_c_api.h"
    assert serving.read(f"{CURRENT}/include/onnxruntime/{header.name}") == header.read_text()
    assert not mirror.requests


@pytest.mark.slow
def test_an_older_release_takes_the_official_archive(lab, host):
    """No registry has the archive, so it holds the real library of a later release."""
    index, mirror = lab.serve(lab.wheels.wheelhouse("1.18.1", "1.26.0")), lab.serve()
    data = {"version": "1.18.1", "c_api": True, "wheel_mirror": mirror.url}
    top = "onnxruntime-linux-x64-gpu-1.18.1"
    absent = deploy(lab, host, index, **data)
    assert findings(absent) == ["download-failed"]
    assert f"put {top}.tgz in ort_wheel_mirror" in absent.output

    library = sources.prebuilt("1.32.0") / "onnxruntime/capi/libonnxruntime.so.1.32.0"
    members = {
        f"{top}/lib/libonnxruntime.so.1.18.1": library,
        f"{top}/include": sources.HEADERS,
        f"{top}/include/../../../../escaped.h": sources.HEADERS / "onnxruntime_c_api.h",
    }
    archive(mirror.folder / f"{top}.tgz", members)
    succeeded(deploy(lab, host, index, **data))
    assert manifest(host)["libraries"]["libonnxruntime.so"].endswith("libonnxruntime.so.1.18.1")
    assert not host.run("find /opt -name escaped.h").stdout
