"""Real processes, looked at from outside. A stand-in provider is loaded, and /dev is left alone."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

from pyinfra_ort_gpu.onhost.watch import causes, processes, procfs
from tests.programs import program

PRELUDE = """
import ctypes, mmap, os, sys, time
def ask(): ctypes.CDLL(sys.argv[1] + "/libonnxruntime_providers_cuda.so")
def get_context():
    global context
    with open(sys.argv[1] + "/nvidia-uvm", "r+b") as device: context = mmap.mmap(device.fileno(), 0)
    context.madvise(mmap.MADV_DONTFORK)  # as with the driver's, a forked child does not keep it
def ready(): print(os.getpid(), flush=True)
"""


@pytest.fixture(scope="module")
def generation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a prefix") / "ocr/generations/3"
    folder.mkdir(parents=True)
    library = folder / "libonnxruntime_providers_cuda.so"
    command = [program("cc"), "-shared", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=b"int ask(void) { return 0; }", check=True)
    (folder / "nvidia-uvm").write_bytes(bytes(4096))
    return folder


@pytest.fixture
def look(generation, monkeypatch):
    """Start a program, wait until it is ready, and return its pid's record and all findings."""
    parse, stand_in = procfs.parse_maps, f"{generation}/nvidia-uvm"
    monkeypatch.setattr(
        procfs, "parse_maps", lambda text: parse(text.replace(stand_in, "/dev/nvidia-uvm"))
    )
    children = []

    def look(text, settling=0.2, **variables):
        command = [sys.executable, "-c", f"{PRELUDE}{text}\ntime.sleep(60)", generation]
        child = subprocess.Popen(
            command, env=variables, stdout=subprocess.PIPE, start_new_session=True
        )
        children.append(child)
        with child.stdout:
            pid = int(child.stdout.readline())
        found = processes.running_processes(str(generation.parents[2]), settling).get("ocr", [])
        record = next((each for each in found if each["pid"] == pid), None)
        return record, processes.fallback_findings(found)

    yield look
    for child in children:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def test_a_process_on_the_gpu_is_not_waited_for(look):
    started = time.monotonic()
    record, findings = look("ask(); get_context(); ready()", settling=30)
    assert (record["gpu"], record["generation"], findings) == ("gpu", 3, [])
    assert time.monotonic() - started < 20


def test_a_fallback_is_an_error_with_its_cause(look):
    record, (found,) = look("ask(); ready()", CUDA_VISIBLE_DEVICES="")
    assert (record["gpu"], found["code"], found["severity"]) == (*["cpu-fallback"] * 2, "error")
    assert f"pid {record['pid']}, generation 3" in found["message"]
    assert "CUDA_VISIBLE_DEVICES=''" in found["message"]


def test_a_process_that_is_making_its_session_is_waited_for(look):
    record, findings = look("ask(); ready(); time.sleep(0.5); get_context()", settling=30)
    assert (record["gpu"], findings) == ("gpu", [])


def test_a_process_that_is_still_loading_is_unknown(look):
    text = "ask(); ready(); kept = [(os.urandom(1 << 20), time.sleep(0.02)) for _ in range(200)]"
    record, findings = look(text, settling=0.6)
    assert (record["gpu"], findings) == ("unknown", [])


def test_a_fallback_that_grows_only_a_little_is_still_an_error(look):
    text = "ask(); ready(); kept = [(os.urandom(1 << 14), time.sleep(0.01)) for _ in range(60)]"
    record, findings = look(text, settling=0.6)
    assert (record["gpu"], len(findings)) == ("cpu-fallback", 1)


def test_a_forked_child_of_a_process_on_the_gpu_is_unknown(look):
    record, findings = look("ask(); get_context(); os.fork() or ready()")
    assert (record["gpu"], findings) == ("unknown", [])


def test_a_worker_that_fell_back_after_its_fork_is_an_error(look):
    record, findings = look("os.fork() or (ask(), ready())", CUDA_VISIBLE_DEVICES="-1")
    assert (record["gpu"], len(findings)) == ("cpu-fallback", 1)


def test_a_program_that_has_loaded_nothing_belongs_by_its_variable(look, generation):
    assert look("ready()") == (None, [])
    record, findings = look("ready()", ORT_GPU_GENERATION=str(generation))
    assert (record["gpu"], record["generation"], findings) == ("unknown", 3, [])


def test_where_the_signs_do_not_hold_it_is_unknown(look, generation, monkeypatch):
    monkeypatch.setattr(procfs, "_OTHER_PLATFORMS", [generation])
    record, findings = look("ask(); ready()")
    assert (record["gpu"], findings) == ("unknown", [])
    assert "Jetson" in record["reason"]


def test_a_process_that_is_closed_to_us_is_unknown(look, generation, monkeypatch):
    monkeypatch.setattr(procfs, "maps", lambda pid: None)
    record, findings = look("ask(); ready()", ORT_GPU_GENERATION=str(generation))
    assert (record["gpu"], findings) == ("unknown", [])


NEEDED = [f"DeviceAllow=/dev/nvidia{name} rw" for name in ("ctl", "-uvm", "0")]


@pytest.mark.parametrize(
    ("settings", "blamed"),
    [
        (["PrivateDevices=no", "DevicePolicy=auto", "DeviceAllow="], None),
        (["PrivateDevices=yes", *NEEDED], "PrivateDevices=yes"),
        (["DevicePolicy=closed"], "DevicePolicy=closed"),
        (["DevicePolicy=closed", *NEEDED], None),
        (["DevicePolicy=strict", NEEDED[0], NEEDED[2]], "does not allow /dev/nvidia-uvm."),
        (["DevicePolicy=auto", "DeviceAllow=char-rtc r", "ProtectClock=yes"], "ProtectClock=yes"),
        (["DevicePolicy=closed", "DeviceAllow=char-nvidia* rw"], None),
    ],
)
def test_a_units_sandbox(settings, blamed):
    cause = causes.sandbox_cause("ocr.service", settings)
    assert blamed in cause.text if blamed else cause is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's process")
def test_a_users_access_to_a_device(tmp_path):
    device = tmp_path / "nvidiactl"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=4242, extra_groups=[44]) as child:
        if procfs.maps(child.pid) is None:
            pytest.skip("root may not look at other users' processes here")
        assert "lacks" in causes.device_cause(child.pid, str(device)).text
        device.touch()
        device.chmod(0o660)
        os.chown(device, 0, 45)
        assert "4242, may not open" in causes.device_cause(child.pid, str(device)).text
        os.chown(device, 0, 44)
        assert causes.device_cause(child.pid, str(device)) is None
