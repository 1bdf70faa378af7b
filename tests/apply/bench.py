"""The deploys on a folder of this machine, quickly and without root.

The survey, the resolver, the controller's steps, the host's tasks and `status` are all real. Only
the downloads and ONNX Runtime itself are stand-ins. Each task runs in a forked process, which can
be killed just before any of its writes.
"""

import errno
import importlib
import io
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from pyinfra_ort_gpu.apply import upkeep
from pyinfra_ort_gpu.apply.host import converge
from pyinfra_ort_gpu.apply.outcome import HostOutcome
from pyinfra_ort_gpu.model.findings import Finding, FindingError, error
from pyinfra_ort_gpu.model.stack import Artifact, Lock
from pyinfra_ort_gpu.onhost.agent import channel, files
from pyinfra_ort_gpu.onhost.checks import verify
from pyinfra_ort_gpu.onhost.stack import installer
from pyinfra_ort_gpu.onhost.stack.generations import Stack
from pyinfra_ort_gpu.onhost.system import interpreter
from pyinfra_ort_gpu.plan import generation as pinning
from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.plan.upkeep import plan_removal, plan_rollback, plan_upkeep
from pyinfra_ort_gpu.remote.agent import Agent
from pyinfra_ort_gpu.remote.connection import Output, survey
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.status import assess_host
from pyinfra_ort_gpu.support.local import sha256_file
from pyinfra_ort_gpu.support.once import Memo
from tests.plan.hosts import described

JOBS = {
    "deploy": (plan_host, converge),
    "verify": (plan_upkeep, upkeep.verify),
    "rollback": (plan_rollback, upkeep.rollback),
    "remove": (plan_removal, upkeep.remove),
}
WRITES = ("os.rename", "os.remove", "os.symlink", "os.mkdir", "os.rmdir")
SITE = "lib/python3.12/site-packages"
LIBRARY = f"{SITE}/onnxruntime/capi/provider.so"


class Bench:
    name, is_local, verbosity = "bench", True, 0

    def __init__(self, folder):
        self.folder = Path(folder)
        self.stack = self.folder / "prefix/default"
        self.writes = None  # how many more may happen before the host's process is killed
        self.cut = False
        self.full = self.folder / "full-disk"  # while it exists, the prefix takes no new file
        self.surveyed = None
        self.patches = ExitStack()
        for owner, name, stand_in in (
            (Agent, "call", lambda _, *given, **options: self._call(*given, **options)),
            (pinning, "_lock", _lock),
            (installer, "Installer", _Installer),
            (interpreter, "find_broken_module", lambda python: None),
            (verify, "verify_python", _verify),
            (files, "flush", lambda folder: None),
            (channel, "source", lambda module: ""),
            (channel, "send", lambda event: None),
        ):
            self.patches.enter_context(patch.object(owner, name, stand_in))

    def job(self, name, writes=None, **settings):
        """Run a deploy. With `writes`, the host's process is killed after that many."""
        self.writes, self.cut = writes, False
        plan, act = JOBS[name]
        try:
            with Memo().active():
                return act(self, plan(*self._seen(settings)))
        except FindingError as failure:
            return HostOutcome(host_findings=failure.findings)

    def status(self, **settings):
        with Memo().active():
            return assess_host(*self._seen(settings))

    def linked(self, link):
        """The folder of a generation, even if a switch was cut off before `previous` followed."""
        pending = Stack(str(self.stack.parent), self.stack.name).pending()
        path, current = self.stack / link, self.stack / "current"
        if link == "previous" and pending and current.resolve().name == str(pending.current):
            path = self.stack / f"generations/{pending.previous}"
        return path.resolve() if path.exists() else None

    def release(self, link="current"):
        found = ((self.linked(link) or self.folder) / SITE).glob("onnxruntime_gpu-*.dist-info")
        return next((path.name.split("-")[1].removesuffix(".dist") for path in found), None)

    def touched(self):
        """Call this after changing the stack by hand."""
        self.surveyed = None

    def flag(self, name, on=True):
        path = self.folder / name
        path.touch() if on else path.unlink(missing_ok=True)

    def _seen(self, settings):
        """`typed` and `keywords` hold settings from outside the inventory, without `ort_`."""
        origin = settings.pop("origin", None)
        outside = [_keys(settings.pop(name, {})) for name in ("typed", "keywords")]
        run = {k: settings.pop(k) for k in ("deploy", "inventory", "group_data") if k in settings}
        failing = f"{self.folder}/failing-$(basename $ORT_GPU_CURRENT/{SITE}/onnxruntime_gpu-*)"
        data = {
            "prefix": str(self.stack.parent),
            "require_gpu": False,
            "cuda_source": "wheels",
            "check": f"test ! -e {self.folder}/bad-check && : >$ORT_GPU_GENERATION/passed",
            "on_switch": f"test ! -e {self.folder}/bad-hook",
            "health": f"test ! -e {failing}",
        }
        wanted = parse_settings(_keys(data | settings), *outside, **run)
        wanted = replace(wanted, stacks=tuple(replace(s, health_timeout=0) for s in wanted.stacks))
        wanted = replace(wanted, origin=origin or wanted.origin)
        self.surveyed = self.surveyed or survey(self, wanted).prefix
        python = replace(described().pythons[0], path=os.path.realpath("/bin/sh"))
        host = described(driver=None, gpus=[])
        return replace(host, prefix=self.surveyed, root=False, pythons=(python,)), wanted

    def run(self, command, stdin=(), **_):
        text = "".join(f"{line}\n" for line in stdin)
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(self.folder)}
        done = subprocess.run(
            command, shell=True, input=text, capture_output=True, text=True, env=environment
        )
        return Output(done.returncode == 0, done.stdout.splitlines(), done.stderr)

    def log(self, message):
        pass

    def _call(self, task, request, limit=0, payload=None):
        self.touched()
        module, _, name = task.name.rpartition(".")
        function = getattr(importlib.import_module(f"pyinfra_ort_gpu.onhost.{module}"), name)
        stdin = io.TextIOWrapper(io.BytesIO(b"".join(payload.blocks() if payload else ())))
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                sys.stdin = stdin
                sys.addaudithook(self._count)
                try:
                    answer = {"result": function(json.loads(json.dumps(request)))}
                except Exception as fault:
                    answer = channel.describe(fault)
                os.write(writer, json.dumps([answer, self.writes]).encode())
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as stream:
            said = stream.read()
        os.waitpid(child, 0)
        if not said:
            self.cut, self.writes = True, -1
            raise FindingError(error("unreachable", "The process was killed.", "Run again."))
        answer, self.writes = json.loads(said)
        if "finding" in answer:
            assert answer["finding"]["code"] != "internal-error", answer["log"]
            raise FindingError(Finding(**answer["finding"]))
        return answer["result"]

    def _count(self, event, arguments):
        opening = event == "open" and arguments[2] & os.O_CREAT
        new = opening and not os.path.exists(arguments[0])
        if new and str(self.stack.parent) in str(arguments[0]) and self.full.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        # Of the many writes that fill a generation, only those at its top differ in kind.
        filling = any(part in repr(arguments[:2]) for part in ("/lib", "/bin/", ".so"))
        if self.writes is not None and (event in WRITES or opening) and not filling:
            self.writes -= 1
            if self.writes < 0:
                os._exit(0)


def _keys(settings):
    return {f"ort_{key}": value for key, value in settings.items()}


def _lock(trial, *_):
    plan = trial.plan
    file = plan.spec.wheel.build.files[0]
    version = str(plan.spec.wheel.build.version)
    wheel = Artifact("onnxruntime-gpu", version, file.filename, file.sha256, 1, "https://x.invalid")
    uv = Path(__file__)
    return Lock((wheel,), Artifact("uv", "1", "uv.whl", sha256_file(uv), 1, uv.as_uri()))


class _Installer:
    def __init__(self, job, lock):
        self.job = job

    def install(self, generation):
        version = self.job["manifest"]["ort"]["version"]
        contents = {
            "pyvenv.cfg": "",
            "bin/activate": "",
            LIBRARY: "whole",
            f"{SITE}/onnxruntime_gpu-{version}.dist-info/METADATA": "",
            **{f"{SITE}/nvidia/all/lib/{name}": "" for name in self.job["needs"]},
        }
        for name, text in contents.items():
            Path(generation, name).parent.mkdir(parents=True, exist_ok=True)
            Path(generation, name).write_text(text)


def _verify(python, checks, subject):
    library = Path(python[0]).parents[1] / LIBRARY
    if library.exists() and library.read_text() == "whole":
        return verify.failed() | {"status": "staged"}
    return verify.failed(channel.finding("library-missing", "It is harmed.", "Repair it."))


def codes(result, severity="error"):
    return [finding.code for finding in result.findings if finding.severity == severity]
