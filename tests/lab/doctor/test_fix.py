"""`doctor --fix` over SSH. ONNX Runtime and the installers are real; NVIDIA's wheels stand in."""

import os
import shlex
import shutil
import signal
import subprocess
import time

import pytest

from lab import finish
from tests.lab.doctor.patients import (
    CUDA_11,
    CUDA_12,
    CUDA_13,
    ORT_12,
    ORT_13,
    Patient,
    start_machine,
)
from tests.plan.shelf import LINUX, binary

CPU = "onnxruntime==1.26.0"
# It asks for the libraries by name, as ONNX Runtime does on a GPU.
SCRIPT = """
import ctypes, onnxruntime
cudnn = 8 if onnxruntime.__version__ < "1.19" else 9
for name in (f"libcudnn.so.{cudnn}", "libcurand.so.10"):
    ctypes.CDLL(name)
print(onnxruntime.__version__)
"""


@pytest.fixture(scope="module")
def machine(lab):
    with lab.scope():
        micromamba = shutil.which("micromamba")
        binds = {"/opt/micromamba": micromamba} if micromamba else {}
        host, index = start_machine(lab, binds=binds)
        torch = {
            "torch/__init__.py": "",
            "torch/version.py": "__version__ = '2.9.0'\ncuda = '13.0'",
        }
        lab.wheels.build(index.folder, "torch", "2.9.0", torch, requires=CUDA_13)
        opener = {"decoder/__init__.py": "", "decoder/core.so": binary(opens=["libcublas.so.12"])}
        tag, requires = f"py3-none-{LINUX}", ["onnxruntime>=1.14"]
        lab.wheels.build(index.folder, "decoder", "1.0", opener, requires=requires, tag=tag)
        yield host, index


@pytest.fixture
def env(lab, machine):
    return Patient(lab, *machine)


def plain_script(env):
    return env.run(shlex.join(["env", "-i", env.python, "-B", "-c", SCRIPT])).stdout.strip()


@pytest.mark.slow
def test_it_asks_first_and_then_adds_only_what_is_missing(env):
    env.install(ORT_12, CUDA_12[0])
    packages, files = env.packages(), env.files()

    declined = env.lab.ort_gpu(*env.fix_arguments())
    assert (declined.returncode, env.files()) == (1, files)
    assert "install nvidia-cudnn-cu12 9.29.0.40" in declined.stdout

    asking = env.lab.process("ort-gpu", *env.fix_arguments(), stdin=subprocess.PIPE)
    said, _ = asking.communicate("y\n")
    assert (asking.returncode, "Repaired" in said) == (0, True), said
    assert env.packages() == packages | {"nvidia-cudnn-cu12": "9.29.0.40"}
    assert set(files.splitlines()) < set(env.files().splitlines())
    assert plain_script(env) == "1.26.0"


def test_a_result_that_does_not_pass_is_undone(env):
    env.install(ORT_12, *CUDA_12)
    env.replace(f"{env.site}/nvidia/cudnn/lib/libcudnn_ops.so.9")
    env.replace(f"{env.site}/numpy/__init__.py", b"raise ImportError('no repair knows of this')")
    files = env.files()
    assert env.fix() == "undone"
    assert "no repair knows of this" in env.fixed["findings"][0]["message"]
    assert env.files() == files


def by_uv(env, *requirements):
    env.install(*requirements)


def by_pip(env, *requirements):
    if not env.host.exists(env.python):
        env.run(shlex.join(["python3", "-m", "venv", "--without-pip", env.folder]))
        env.run(shlex.join(["uv", "pip", "install", "--python", env.python, "pip"]))
    env.run(shlex.join([env.python, "-m", "pip", "install", "--no-compile", *requirements]))


def by_micromamba(env, *requirements, packages=("pip",)):
    if not env.host.exists("/opt/micromamba"):
        pytest.skip("this machine has no micromamba")
    env.move_to(env.folder.replace(" ", "-"))  # conda takes no space in a prefix
    create = ["/opt/micromamba", "create", "-qy", "-p", env.folder, "-c", "conda-forge"]
    env.run(shlex.join([*create, "python=3.11", *packages]))
    if requirements:
        by_pip(env, *requirements)


def without_libraries(env):
    by_pip(env, ORT_12)


def cpu_package_on_top(env):
    by_pip(env, ORT_13, *CUDA_13)
    by_pip(env, CPU)


def half_removed(env):
    by_uv(env, ORT_12, *CUDA_12)
    by_uv(env, CPU)
    env.run(shlex.join(["uv", "pip", "uninstall", "--python", env.python, "onnxruntime"]))


def beside_a_torch_for_cuda_13(env):
    by_uv(env, "torch", ORT_12)


def torchs_cudnn_overwritten(env):
    by_pip(env, "torch")
    by_pip(env, "onnxruntime-gpu[cuda,cudnn]==1.26.0")


def numpy_2_under_an_old_release(env):
    by_uv(env, "onnxruntime-gpu==1.18.1", *CUDA_11)
    by_uv(env, "numpy>=2")


def a_part_of_cudnn_deleted(env):
    by_uv(env, ORT_13, *CUDA_13)
    env.run(shlex.join(["rm", f"{env.site}/nvidia/cudnn/lib/libcudnn_heuristic.so.9"]))


def a_package_for_cuda_12_that_requires_the_cpu_wheel(env):
    by_uv(env, "decoder")


def conda_with_hidden_wheels(env):
    by_micromamba(env, ORT_13, *CUDA_13)


def conda_with_the_cpu_build_beside_torch(env):
    by_micromamba(env, "torch", packages=("pip", "onnxruntime=*=*cpu"))


def conda_with_its_own_numpy_2(env):
    others = ("coloredlogs", "flatbuffers", "packaging", "protobuf", "sympy")
    by_micromamba(env, *others, *CUDA_11, packages=("pip", "numpy>=2"))
    by_pip(env, "--no-deps", "onnxruntime-gpu==1.18.1")


# Each way to break an environment, the first finding, and the release that it ends up with.
BROKEN = [
    (without_libraries, "library-missing", "1.26.0"),
    (cpu_package_on_top, "cpu-wheel-shadow", "1.32.0"),
    (half_removed, "broken-install", "1.26.0"),
    (beside_a_torch_for_cuda_13, "library-missing", "1.32.0"),
    (torchs_cudnn_overwritten, "library-missing", "1.32.0"),
    (numpy_2_under_an_old_release, "numpy-abi", "1.18.1"),
    (a_part_of_cudnn_deleted, "cudnn-incomplete", "1.32.0"),
    (a_package_for_cuda_12_that_requires_the_cpu_wheel, "cpu-wheel-shadow", "1.26.0"),
    (conda_with_hidden_wheels, "library-missing", "1.32.0"),
    (conda_with_the_cpu_build_beside_torch, "cpu-wheel-shadow", "1.32.0"),
    (conda_with_its_own_numpy_2, "numpy-abi", "1.18.1"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("harm", "code", "release"), BROKEN, ids=[b[0].__name__ for b in BROKEN])
def test_the_printed_remedy_and_the_fix_each_cure_it_for_good(env, harm, code, release):
    def is_cured():
        env.login = {}
        return env.doctor(), env.environment["status"], plain_script(env)

    harm(env)
    folder = shlex.quote(env.folder)
    env.run(f"cp -al {folder} {folder}.broken")
    assert env.doctor()[0] == code
    env.paste()
    assert is_cured() == ([], "staged", release)

    env.run(f"rm -r {folder} && mv {folder}.broken {folder}")
    replaces_condas = harm in (conda_with_the_cpu_build_beside_torch, conda_with_its_own_numpy_2)
    assert env.fix() == ("temporary" if replaces_condas else "mended"), env.fixed
    assert is_cured() == ([], "staged", release)
    env.run(f"uv pip check --python {folder} && rm -r {folder}")


@pytest.mark.slow
def test_in_a_uv_project_the_remedy_outlasts_a_sync_and_a_failed_fix_leaves_no_trace(env):
    project = shlex.quote(env.folder)
    env.move_to(f"{env.folder}/.venv")
    env.login["UV_DEFAULT_INDEX"] = env.index.index_url
    env.run(f"uv init --bare --name app {project} && uv add --project {project} {ORT_12}")
    show = f"cat {project}/pyproject.toml {project}/uv.lock"
    before = env.run(show).stdout
    env.replace(f"{env.site}/numpy/__init__.py", b"raise ImportError('no repair knows of this')")
    assert (env.fix(), env.fixed["project_changes"][-1]) == ("undone", "uv lock")
    assert env.run(show).stdout == before

    env.run(f"uv sync --project {project} --reinstall-package numpy")
    env.doctor()
    env.run(env.findings[0]["remedy"])
    env.run(f"uv sync --project {project}")
    assert plain_script(env) == "1.26.0"


@pytest.mark.slow
def test_wheels_are_downloaded_once_unless_the_cached_copy_is_damaged(lab, machine):
    def downloads():
        env = Patient(lab, *machine)
        env.install(ORT_12)
        before = len(env.index.requests)
        assert env.fix() == "mended"
        new = env.index.requests[before:]
        by_uv = [each.path for each in new if each.method == "GET" and "uv/" in str(each.headers)]
        return env, [path for path in by_uv if path.endswith(".whl") and "cublas" in path]

    machine[0].run("uv cache clean nvidia-cublas-cu12")
    _, first = downloads()
    env, second = downloads()
    assert len(second) == len(first) - 1  # the controller's uv may read a wheel's metadata
    env.corrupt(f"{env.site}/nvidia/cublas/lib/libcublas.so.12")  # a hard link into the cache
    assert len(downloads()[1]) == len(first)
    machine[0].run("uv cache clean nvidia-cublas-cu12")


@pytest.mark.slow
def test_a_system_python_is_fixed_with_system_where_uv_would_install_too(lab):
    env = Patient(lab, *start_machine(lab, name="container"))
    env.python = "/usr/bin/python3"
    env.run(f"uv pip install --system --break-system-packages {CPU}")
    assert env.fix() == "refused"
    assert "--system" in env.fixed["findings"][0]["remedy"]
    assert env.fix("--system") == "refused"
    assert "EXTERNALLY-MANAGED" in env.fixed["findings"][0]["message"]
    env.login["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
    assert env.fix("--system") == "mended", env.fixed
    assert plain_script(env) == "1.26.0"
    assert (
        env.run(
            "ls -A /usr/local /usr/local/lib/python3.11 | grep -c 'ort-gpu\\|site-' || :"
        ).stdout
        == "0\n"
    )


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def pause_the_verification(env):
    """The verification of the new release will wait, with the PID of the task on the host."""
    env.install(CPU, CUDA_12[0])
    provider = f"{env.site}/onnxruntime/capi/libonnxruntime_providers_cuda.so"
    wait = "open('/run/task', 'w').write(str(os.getppid())), time.sleep(15)"
    hook = f"import os, time; os.path.exists({provider!r}) and ({wait})"
    env.host.write(f"{env.site}/wait.pth", hook)
    env.run("rm -f /run/task")


def start_fix(env):
    run = env.lab.process("ort-gpu", *env.fix_arguments(), "-y")
    until(lambda: env.run("cat /run/task || true").stdout, 300)
    return run


@pytest.mark.slow
@pytest.mark.parametrize("cut", ["Ctrl-C", "controller killed", "task stopped", "task killed"])
def test_a_change_that_is_cut_off_is_undone(env, cut):
    pause_the_verification(env)
    files = env.files()
    run = start_fix(env)
    assert env.files() != files
    if cut.startswith("task"):
        env.run(f"kill -{'KILL' if cut == 'task killed' else 'TERM'} $(cat /run/task)")
    else:
        os.kill(run.pid, signal.SIGINT if cut == "Ctrl-C" else signal.SIGKILL)
    result = finish(run, 120)
    assert result.returncode != 0
    # Only a task that is still there can say that the old files are back.
    assert ("put back as it was" in result.stdout) == (cut == "task stopped"), result
    until(lambda: env.files() == files)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by_hand", "earlier", "status"),
    [("", "kept", "needless"), ("damage", "undone", "mended"), ("cudnn damage", "left", "mended")],
)
def test_after_a_power_cut_it_asks_and_spares_what_the_user_did(env, by_hand, earlier, status):
    pause_the_verification(env)
    run = start_fix(env)
    env.run(shlex.join(["rm", f"{env.site}/wait.pth"]))
    env.host.boot()
    assert "may be partly applied" in finish(run, 120).stdout
    assert "unfinished" in env.doctor()

    if "cudnn" in by_hand:
        env.install("--reinstall", CUDA_12[1])
    if "damage" in by_hand:
        env.replace(f"{env.site}/nvidia/cublas/lib/libcublas.so.12")
    files = env.files()
    declined = env.lab.ort_gpu(*env.fix_arguments())
    assert ("Nothing was changed" in declined.stderr, env.files()) == (True, files)

    env.login["UV_NO_CACHE"] = "1"  # so that a file that is installed again has a new inode
    assert (env.fix(), env.fixed["earlier"]) == (status, earlier)
    cudnn = {line for line in files.splitlines() if f"{env.site}/nvidia/cudnn/" in line}
    assert (cudnn < set(env.files().splitlines())) == (earlier != "undone")
    assert env.doctor() == []


@pytest.mark.slow
def test_it_leaves_alone_what_is_healthy_or_not_its_to_change(env):
    env.install(ORT_12, *CUDA_12)
    env.export_wheels()
    assert (env.doctor(), env.fix()) == ([], "mended")  # it worked only with the variable
    files = env.files()
    assert (env.fix(), env.files()) == ("needless", files)

    env.install(CPU)
    files = env.files()
    assert (env.fix(user="plain"), env.fixed["findings"][0]["code"]) == (
        "refused",
        "permission-denied",
    )
    assert env.fix(ort_require_gpu=True) == "refused"
    assert "ort_require_gpu=false" in env.fixed["findings"][0]["remedy"]
    assert env.fix(ort_index_url=str(env.lab.serve().folder)) == "refused"
    assert env.files() == files

    env.run(
        shlex.join(["cp", "-r", env.folder, "/home/plain/env"]) + "; chown -R plain /home/plain"
    )
    env.move_to("/home/plain/env")
    assert (env.fix(), env.fix(user="plain")) == ("refused", "mended")
