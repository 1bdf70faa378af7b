"""CUDA 11, 12 and 13 on one host, from the real index, with NVIDIA's real libraries."""

import itertools
import json

import pytest

from pyinfra_ort_gpu.catalog.store import load_catalog
from tests.lab.stacks import deploy, manifest, serves, state, statuses, succeeded

pytestmark = pytest.mark.network

RELEASES = {"cu11": "1.18.1", "cu12": "1.26.0", "cu13": str(load_catalog().ort[-1].version)}
STACKS = {name: {"ort_version": version} for name, version in RELEASES.items()}

# Loads the libraries as ONNX Runtime's provider does, by name, and has cuDNN open its own parts.
LOADED = """
import ctypes, json, re, sys
import onnxruntime
for name in sys.argv[1:]:
    library = ctypes.CDLL(name)
    if name.startswith("libcudnn.so"):
        library.cudnnCreateTensorDescriptor(ctypes.byref(ctypes.c_void_p()))
        library.cudnnCreateConvolutionDescriptor(ctypes.byref(ctypes.c_void_p()))
paths = re.findall(r"/\\S*/lib(?:cu|nv)\\S*", open("/proc/self/maps").read())
print(json.dumps(sorted(set(paths))))
"""


def current(name):
    return f"/opt/ort-gpu/{name}/current"


@pytest.fixture(scope="module")
def host(lab):
    with lab.scope():
        host = lab.start("host")
        options = {"user": "deploy", "sudo": True, "timeout": 900}
        result = succeeded(deploy(lab, host, stacks=STACKS, options=options))
        assert set(statuses(result).values()) == {"staged"}
        host.write("/srv/loaded.py", LOADED)
        yield host


def loaded(host, name, environment="", python="python"):
    needs = [n for n in manifest(host, current(name))["needs"] if not n.startswith("libcudnn_")]
    command = f"env -i {environment} {current(name)}/bin/{python} /srv/loaded.py {' '.join(needs)}"
    return json.loads(host.run(command, user="plain").stdout)


def strays(paths, name):
    assert sum("/libcudnn_" in path for path in paths) >= 2
    return [path for path in paths if not path.startswith(f"/opt/ort-gpu/{name}/generations/1/")]


@pytest.mark.parametrize("name", RELEASES)
def test_each_stack_has_its_release_and_one_cuda_minor(host, name):
    assert serves(host, current(name), "plain") == RELEASES[name]
    record = manifest(host, current(name))
    assert record["cuda"]["version"].startswith(name[2:])
    for package in record["packages"]:
        if any(
            part in package["name"] for part in ("runtime-cu", "cuda-runtime", "nvrtc", "nvjitlink")
        ):
            assert package["version"].startswith(record["cuda"]["version"])
    assert strays(loaded(host, name), name) == []


@pytest.mark.parametrize(("name", "other"), list(itertools.permutations(RELEASES, 2)))
def test_another_stacks_folder_on_the_path_changes_nothing(host, name, other):
    assert strays(loaded(host, name, f"LD_LIBRARY_PATH={current(other)}/libs"), name) == []


def test_the_same_cudnn_for_another_cuda_under_its_full_names_does_not_win(host):
    ours, theirs = (manifest(host, current(name)) for name in ("cu12", "cu13"))
    assert ours["cudnn"]["version"] == theirs["cudnn"]["version"]
    full = ours["cudnn"]["version"].rpartition(".")[0]
    for soname, path in theirs["libraries"].items():
        if soname.startswith("libcudnn"):
            host.run(f"ln {path} /usr/lib/x86_64-linux-gnu/{soname.removesuffix('9')}{full}")
    host.run("ldconfig")

    assert strays(loaded(host, "cu12"), "cu12") == []
    assert strays(loaded(host, "cu12", "LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu"), "cu12") == []
    # The trap is real: the wheels' own folders first on the path are not enough.
    folders = ":".join({path.rpartition("/")[0] for path in ours["libraries"].values()})
    assert strays(loaded(host, "cu12", f"LD_LIBRARY_PATH={folders}", ".python"), "cu12")


def test_a_run_without_changes_takes_two_commands_for_three_stacks(lab, host):
    succeeded(
        deploy(lab, host, stacks=STACKS)
    )  # the test above may have changed the loader's cache
    files, commands = state(host), host.commands()
    assert "No changes" in succeeded(deploy(lab, host, stacks=STACKS)).output
    assert (state(host), host.commands() - commands) == (files, 2)


def test_a_further_stack_shares_the_libraries(lab, host):
    def megabytes():
        return int(host.run("du -sm /opt/ort-gpu").stdout.split()[0])

    before = megabytes()
    result = succeeded(deploy(lab, host, stacks={"twin": STACKS["cu13"]}))
    assert "downloading" not in result.output
    assert megabytes() - before < 50
