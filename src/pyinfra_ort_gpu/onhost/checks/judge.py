"""Turns what a probe observed into findings. A check that did not report has failed."""

import os
import re
from typing import TYPE_CHECKING, Dict, Iterator, List, Optional, cast

from ...model import nvidia
from ...model.records import Json, ModelReport
from ..agent.channel import finding
from ..agent.protocol import FindingRecord, TaskEvent
from . import elf
from .protocol import GpuRecord, GpuRun, Verification

if TYPE_CHECKING:
    from ...model.findings import Kind

# TF32 arithmetic is off by about 3e-4, and a convolution with part of cuDNN missing by 0.18.
_TOLERANCE = 5e-3
_LEAST_SPEEDUP = 1.2  # the least speed-up over the CPU that counts as one
_MODEL = "ort_model "  # starts the step of each of the user's models
_REPAIR = "deploys/ort_gpu.py repairs the stack; `ort-gpu doctor` says more."
OUT_OF_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|Failed to allocate memory|MemoryAllocation")
_NEARLY_FULL = 512 << 20
_BUSY = "Try again when the GPU has room."
_CUDA_LIBRARY = re.compile(
    nvidia.pattern(nvidia.CORE, nvidia.CUDNN, "libnvinfer", "libonnxruntime") + r"\.so"
)
_DRIVER_ERRORS = {
    2: ("gpu-busy", "its memory is full", _BUSY),
    34: (
        "driver-stub",
        "libcuda.so.1 is the toolkit's stub",
        "Take the stubs folder off the path.",
    ),
    46: ("gpu-busy", "another process holds it exclusively", _BUSY),
}


def check_files(libraries: Dict[str, str]) -> List[FindingRecord]:
    """Report libraries that are missing or damaged. The loader would take another copy instead."""
    broken = [path for _, path in sorted(libraries.items()) if "machine" not in elf.read(path)]
    cudnn = [path for path in broken if os.path.basename(path).startswith("libcudnn_")]
    if any(os.path.basename(path).startswith("libcudnn.") for path in broken):
        cudnn = []
    others = [path for path in broken if path not in cudnn]
    return [
        _in_stack(
            code, "These libraries are missing, empty or truncated: {}.".format(", ".join(paths))
        )
        for code, paths in (("cudnn-incomplete", cudnn), ("library-missing", others))
        if paths
    ]


def _in_stack(
    code: str, message: str, remedy: str = _REPAIR, kind: "Kind" = "stack"
) -> FindingRecord:
    """Make a finding whose remedy suits only one of our stacks. Doctor gives others their own."""
    return finding(code, message, remedy, kind=kind)


class ProbeRun:
    """What one probe process reported, step by step, and how it ended."""

    def __init__(
        self, gpu: Optional[GpuRecord], events: List[TaskEvent], status: Optional[int], log: str
    ) -> None:
        self.gpu = gpu
        self.where = "GPU {} ({})".format(gpu["index"], gpu["name"]) if gpu else "the CPU"
        self.status = status
        self.steps = {event["step"]: event for event in events if "step" in event}
        self.loaded = sorted({path for event in events for path in event.get("loaded", [])})
        self.finished = any("result" in event for event in events)
        self.log = "\n".join([log] + [step.get("raised", "") for step in self.steps.values()])

    def seen(self, step: str) -> Json:
        """Return what a step observed. It is empty if the step raised or never ran."""
        return dict(self.steps.get(step, {}).get("seen", {}))

    def errors(self) -> Dict[str, float]:
        """Return each check's error. "ort_model" has the largest of the user's models'."""
        errors: Dict[str, float] = {}
        for name in self.steps:
            if "error" in self.seen(name):
                key = _MODEL.strip() if name.startswith(_MODEL) else name
                errors[key] = max(self.seen(name)["error"], errors.get(key, 0.0))
        return errors

    def models(self) -> List[ModelReport]:
        """Return the report on each of the user's models that ran."""
        reports = (self.seen(name) for name in self.steps if name.startswith(_MODEL))
        return [cast(ModelReport, report) for report in reports if "name" in report]

    def report(self) -> GpuRun:
        """Return the measurements in the form that is sent to the controller."""
        errors = {name: _finite(error) for name, error in self.errors().items()}
        models: List[ModelReport] = [
            {**model, "error": _finite(model["error"])} for model in self.models()
        ]
        return {"on": self.where, "errors": errors, "loaded": self.loaded, "models": models}


def _finite(error: Optional[float]) -> Optional[float]:
    """Replace an infinite error, which JSON cannot hold, with None."""
    return error if error is not None and error < float("inf") else None


def judge(run: ProbeRun, job: Verification) -> List[FindingRecord]:
    """Return the findings of one probe run, with likely causes before their effects."""
    findings = list(_driver(run))
    if not findings and _out_of_memory(run):
        findings = [finding("gpu-busy", "The memory of {} is full.".format(run.where), _BUSY)]
    if any(found["code"] == "gpu-busy" for found in findings):
        # A lack of memory explains an error, and never a wrong number.
        return findings + [found for found in _steps(run, job) if found["code"] == "wrong-result"]
    if findings and findings[0]["code"] != "inference-failed":
        run.log = ""  # the cause is known, and ONNX Runtime's guesses at it would mislead
    findings += _steps(run, job)
    if findings:  # NVIDIA's container runtime chooses such a copy, and it may well work
        findings += _compat(run)
    findings += _origins(run, job)
    for report in run.models():
        findings += _user_model(run, report, job)
    return findings


def _user_model(run: ProbeRun, report: ModelReport, job: Verification) -> Iterator[FindingRecord]:
    """Judge one of the user's models by its difference from the CPU, and by its speed."""
    model = next(each for each in job["models"] if each["name"] == report["name"])
    error = report["error"] or 0.0
    if "gpu_ms" in report and not report["compared"]:
        reason = next(iter(report["not_compared"].values()), "it has no outputs")
        message = (
            "{} ran on {}, but none of its outputs could be compared with the CPU's, because {}."
        )
        remedy = "Judge its results with a command of your own, in ort_check."
        message = message.format(model["name"], run.where, reason)
        yield finding("unverified", message, remedy, "warning")
    if not error <= model["tolerance"]:
        message = "{} gave wrong numbers on {}: they differ from the CPU's by {:.1%}.".format(
            model["name"], run.where, error
        )
        remedy = "If the model is sensitive, give it real `inputs` or a `tolerance` in ort_model."
        yield _in_stack("wrong-result", message, "Do not use this stack. " + remedy)
    elif "cpu_ms" in report and "gpu_ms" in report:
        speedup = report["cpu_ms"] / max(report["gpu_ms"], 1e-3)
        least = model["min_speedup"]
        if speedup < (_LEAST_SPEEDUP if least is None else least):
            message = (
                "{name} takes {gpu_ms} ms on {0} and {cpu_ms} ms on the CPU alone, a speed-up of "
                "{1:.1f}. {cpu_nodes} of its {2} nodes run on the CPU."
            ).format(run.where, speedup, report["gpu_nodes"] + report["cpu_nodes"], **report)
            remedy = (
                "Quantised and very small models gain little: try fp16 or fp32, or give `inputs` "
                "of a real size. `min_speedup` in ort_model sets the limit, and 0 turns it off."
            )
            yield finding("no-speedup", message, remedy, "warning" if least is None else "error")


def _out_of_memory(run: ProbeRun) -> bool:
    """Say whether the run failed while the GPU's memory was full."""
    failed = not run.finished or any("raised" in step for step in run.steps.values())
    free = run.seen("driver").get("free")
    low = free is not None and free < _NEARLY_FULL
    return bool(run.gpu and failed and (low or OUT_OF_MEMORY.search(run.log)))


def _driver(run: ProbeRun) -> Iterator[FindingRecord]:
    """Report why the driver would not let the probe use its GPU, if that was so."""
    seen = run.seen("driver")
    hiding = os.environ.get("CUDA_VISIBLE_DEVICES")
    if "raised" in run.steps.get("driver", {}):
        message = "The driver's libcuda.so.1 cannot be loaded."
        yield finding(
            "driver-not-loaded", message, "Reinstall the driver's libraries; run ldconfig."
        )
    elif hiding is not None and (seen.get("hidden") or seen.get("status") in (100, 101)):
        message = "CUDA_VISIBLE_DEVICES={!r} hides {}, so work would run on the CPU or elsewhere."
        remedy = "Unset it, or name only the visible GPUs in ort_gpus."
        yield finding("cpu-fallback", message.format(hiding, run.where), remedy, kind="hidden")
    elif seen.get("hidden"):
        yield finding(
            "gpu-lost", "CUDA does not see {}.".format(run.where), "sudo dmesg | grep NVRM"
        )
    elif seen.get("status") in _DRIVER_ERRORS:
        code, cause, remedy = _DRIVER_ERRORS[seen["status"]]
        stubs = [path for path in run.loaded if code == "driver-stub" and "/libcuda.so" in path]
        yield finding(
            code, " ".join(["{} cannot be used: {}.".format(run.where, cause), *stubs]), remedy
        )
    elif seen.get("status"):
        # The controller knows what the other numbers mean.
        run.log += "\nCUDA failure {}".format(seen["status"])
        message = "{} returned {} for {}.".format(seen["call"], seen["status"], run.where)
        yield finding("inference-failed", message, "Fix the driver first.")


def _steps(run: ProbeRun, job: Verification) -> Iterator[FindingRecord]:
    """Report each step that failed, fell back or was wrong, and a probe that did not finish."""
    if run.seen("import") and "CUDAExecutionProvider" not in run.seen("import")["available"]:
        yield _in_stack("cpu-wheel-shadow", "The installed onnxruntime has no CUDA provider.")
    for name, step in run.steps.items():
        seen = run.seen(name)
        expected = "TensorrtExecutionProvider" if name == "TensorRT" else "CUDAExecutionProvider"
        on_cpu = run.gpu and seen.get("provider", expected) != expected
        if on_cpu or "fallback to CPU EP has been explicitly disabled" in step.get("raised", ""):
            message = "ONNX Runtime fell back to the CPU in place of {}.".format(
                ("TensorRT on " if name == "TensorRT" else "") + run.where
            )
            yield _in_stack(
                "cpu-fallback", message, "Fix the cause above; `ort-gpu doctor` says more."
            )
        elif "unusable" in seen:
            message = "{} does not run on the CPU: {}".format(name, seen["unusable"])
            remedy = "Name an ONNX file that this release can run, and `inputs` that it takes."
            yield finding("bad-setting", message[:600], remedy)
        elif "raised" in step and name not in ("driver", "fallback"):
            kinds = {"import": "broken-install", "load": "library-missing"}
            message = "{} failed on {}: {}".format(
                name, run.where, step["raised"].strip().splitlines()[-1]
            )
            code = kinds.get(name.split()[0], "inference-failed")
            absent = "ModuleNotFoundError" in step["raised"]
            yield _in_stack(code, message[:600], kind="no-module" if absent else "stack")
        elif not name.startswith(_MODEL) and not seen.get("error", 0) <= _TOLERANCE:
            message = "{} gave wrong numbers on {}: they differ from NumPy's by {:.1%}.".format(
                name, run.where, seen["error"]
            )
            yield _in_stack("wrong-result", message, "Do not use this stack. " + _REPAIR)
        elif (
            run.gpu
            and "library" in seen
            and not any("/" + seen["library"] in p for p in run.loaded)
        ):
            message = "{} ran without loading {}so, so that library was not tested.".format(
                name, seen["library"]
            )
            yield _in_stack("library-missing", message)
    yield from _ending(run, job)


def _ending(run: ProbeRun, job: Verification) -> Iterator[FindingRecord]:
    """Report a probe that ran out of time or crashed, even if only while it was exiting."""
    last = [*run.steps][-1] if run.steps else "start-up"
    if run.finished:
        last = "exit"
    if run.status is None:
        message = "The step {!r} on {} did not finish within {} s.".format(
            last, run.where, job["patience"]
        )
        yield finding(
            "timeout", message, "Check the GPU with nvidia-smi, or raise ort_verify_timeout."
        )
        return
    how = "signal {}".format(-run.status) if run.status < 0 else "status {}".format(run.status)
    if not run.finished:
        message = "The process ended with {} during {} on {}.".format(how, last, run.where)
        yield _in_stack("inference-failed" if run.steps else "broken-install", message)
    elif run.status:
        message = (
            "The process finished its work on {}, and then crashed with {} as it exited. "
            "Programs that use this build of ONNX Runtime are likely to do the same."
        )
        remedy = "Use another release of ONNX Runtime, or another build of this one."
        yield finding("inference-failed", message.format(run.where, how), remedy)


def _compat(run: ProbeRun) -> Iterator[FindingRecord]:
    """Name a forward-compatibility libcuda, as a likely cause of a failure."""
    for path in run.loaded:
        if re.search(r"/compat([-_]\w+)?/(lib[\w.]*/)?libcuda\.so", path):
            message = "libcuda came from {}, not from the driver.".format(path)
            remedy = "Take the compat folder off the loader's path."
            yield finding("library-stray", message, remedy, kind="compat")


def _origins(run: ProbeRun, job: Verification) -> Iterator[FindingRecord]:
    """Check that each library is the file that the manifest names."""
    named = [os.path.realpath(path) for path in job["libraries"].values()]
    ours = [path for path in run.loaded if _CUDA_LIBRARY.match(os.path.basename(path))]
    strays = [path for path in ours if named and os.path.realpath(path) not in named]
    cudnn = [path for path in ours if "/libcudnn" in path]
    if len({os.path.dirname(path) for path in cudnn}) > 1:
        message = "cuDNN's parts came from several folders: {}.".format(", ".join(cudnn))
        yield _in_stack("cudnn-mixed", message, kind="scattered")
    if strays:
        message = "These libraries were loaded from outside the stack: {}.".format(
            ", ".join(strays)
        )
        yield _in_stack("library-stray", message, "Check LD_PRELOAD. " + _REPAIR)
    built_for = run.seen("cudnn").get("cuda_major")
    if built_for and job["cuda_major"] and built_for != job["cuda_major"]:
        message = "The cuDNN is for CUDA {}, and the stack has CUDA {}.".format(
            built_for, job["cuda_major"]
        )
        yield _in_stack(
            "cudnn-mixed", message, "Use ort_cuda_source=wheels, or install the right cuDNN."
        )
