"""Runs inside the Python under test, and reports what it sees. `judge` says what that means.

Each observation is sent at once, because a broken cuDNN ends the process without warning.
"""

import ctypes
import importlib
import os
import re
import traceback
from typing import Any, Callable, Dict, List, Optional

from ...model import nvidia
from ...model.records import Json
from ..agent.channel import exit_normally, send
from . import protocol

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
_FP16 = 53  # the first compute capability with half-precision arithmetic
_INTEGRATED = 18  # CU_DEVICE_ATTRIBUTE_INTEGRATED
_MAPPED_LIBRARY = re.compile(r" (/.*/lib(?:(?:cu|nv)[^/\n]*|onnxruntime)\.so[.\d]*)$", re.M)
_NO_KERNEL = re.compile("Could not find an implementation|not a registered|fallback to CPU EP")


@protocol.OBSERVE.served_by
def observe(job: protocol.ProbeRequest) -> None:
    """Run every check that goes through ONNX Runtime's Python package."""
    exit_normally()  # some builds corrupt the heap, which shows only when the process ends
    imported = _step("import", _import)
    if not imported:
        return
    from . import models

    device = None
    if job["gpu"]:
        seen = _step("driver", _driver, job["gpu"])
        device = seen.get("ordinal")
        if device is None:
            if seen.get("call", "cuInit") == "cuInit" and not seen.get("hidden"):
                _step("fallback", _fall_back, models.MODELS[0])
            return
    else:
        for soname in job["needs"]:
            _step("load " + soname, _load, soname)
    for model in models.MODELS:
        if device is not None or model.on_cpu:
            _step(model.operator, _infer, model, device)
    if device is not None:
        for name, model in _further(imported["ort"], seen["capability"]).items():
            _step(name, _infer, model, device, CUDA, True)
    if job["tensorrt"] and device is not None:
        _step("TensorRT", _infer, models.CONV._replace(library="libnvinfer."), device, TENSORRT)
    for each in job["models"]:
        _step("ort_model " + each["name"], _try_model, each, device)
    if job["torch"]:
        _step("torch", _torch, device)
    _step("cudnn", _cudnn)


@protocol.OBSERVE_C_API.served_by
def observe_c_api(job: protocol.ProbeRequest) -> None:
    """Check the C API. It needs its own process, as the providers serve one ONNX Runtime only."""
    from . import models

    device = _step("driver", _driver, job["gpu"]).get("ordinal") if job["gpu"] else None
    if device is not None or not job["gpu"]:
        _step("C API", _infer_in_c, models.CONV, device)


@protocol.OBSERVE_IMPORTS.served_by
def observe_imports(modules: List[str]) -> None:
    """Import each of these modules, and report any exception that it raises."""
    for name in modules:
        _step(name, lambda module: {"file": repr(importlib.import_module(module))}, name)


def _step(name: str, action: Callable[..., Json], *arguments: Any) -> Json:
    """Call `action`, report its result or its exception, and return the result or {}."""
    send({"step": name})
    try:
        seen = action(*arguments)
    except Exception:
        send({"step": name, "raised": traceback.format_exc(limit=-1)[-3000:], "loaded": _loaded()})
        return {}
    send({"step": name, "seen": seen, "loaded": _loaded()})
    return seen


def _loaded() -> List[str]:
    """List the paths of the NVIDIA and ONNX Runtime libraries that this process has loaded."""
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        return sorted(set(_MAPPED_LIBRARY.findall(maps.read())))


def _import() -> Json:
    import numpy
    import onnxruntime

    return {
        "ort": onnxruntime.__version__,
        "numpy": numpy.__version__,
        "available": onnxruntime.get_available_providers(),
    }


def _load(soname: str) -> Json:
    return {"name": ctypes.CDLL(soname)._name}


def _driver(gpu: protocol.GpuRecord) -> Json:
    """Open the GPU through libcuda, since ONNX Runtime hides the driver's error codes.

    Returns the device's `ordinal`, `capability` and memory; or the failing `call` and its `status`;
    or `hidden` if CUDA does not list the GPU.
    """
    cuda = ctypes.CDLL(nvidia.DRIVER)
    count, device, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    if status:
        return {"call": "cuInit", "status": status}
    uuids = []
    for number in range(count.value):
        uuid = ctypes.create_string_buffer(16)
        cuda.cuDeviceGet(ctypes.byref(device), number)
        cuda.cuDeviceGetUuid(uuid, device)  # a MIG instance answers with its GPU's
        uuids.append(uuid.raw.hex())
    wanted = gpu["uuid"][4:].replace("-", "")
    if wanted in uuids:
        ordinal = uuids.index(wanted)
    elif uuids and (not wanted or os.environ.get("CUDA_VISIBLE_DEVICES") == gpu["instance"]):
        ordinal = gpu["index"] if not wanted and gpu["index"] < len(uuids) else 0
    else:
        return {"hidden": True}
    cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    status = cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    if status:
        return {"call": "cuDevicePrimaryCtxRetain", "status": status}
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    cuda.cuCtxSetCurrent(context)
    known = cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    major, minor = ctypes.c_int(), ctypes.c_int()
    cuda.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
    capability = 10 * major.value + minor.value
    integrated = ctypes.c_int()
    cuda.cuDeviceGetAttribute(ctypes.byref(integrated), _INTEGRATED, device)
    # An integrated GPU shares the host's memory, and the driver counts the page cache as used.
    available = _available_memory() if integrated.value else free.value
    memory = {"free": available, "used": total.value - available} if known else {}
    return {"ordinal": ordinal, "capability": capability, **memory}


def _available_memory() -> int:
    """Return the bytes of the host's memory that are free, or that the kernel can free at once."""
    with open("/proc/meminfo", encoding="ascii") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable"))


def _minor(release: str) -> int:
    return int(release.split(".")[1])


def _further(release: str, capability: int) -> Dict[str, Any]:
    """Pick the optional test models that this release and this GPU can run."""
    from .models import FURTHER

    return {
        name: model
        for name, model in FURTHER.items()
        if _minor(release) >= model.since and (model.dtype != "float16" or capability >= _FP16)
    }


def open_session(
    model: Any,
    device: Optional[int],
    provider: str = CUDA,
    threads: int = 1,
    config: Optional[Dict[str, str]] = None,
    profile: str = "",
    precise: bool = False,
) -> Any:
    """Open a session on GPU number `device`, or on the CPU for None. It never falls back.

    `profile` starts the name of a profile to write, and `precise` turns TF32 off.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if profile:
        options.enable_profiling = True
        options.profile_file_prefix = profile
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    providers: List[Any] = [CPU]
    if device is not None:
        # The arena takes no more than it is asked for, to spare the services on this GPU.
        cuda = {"device_id": device, "arena_extend_strategy": "kSameAsRequested"}
        if precise and _minor(onnxruntime.__version__) >= 18:
            cuda["use_tf32"] = 0
        providers = [(CUDA, cuda)]
        if provider == TENSORRT:
            providers = [(TENSORRT, {"device_id": device, "trt_max_workspace_size": 64 << 20})]
    session = onnxruntime.InferenceSession(
        model, options, providers=providers, enable_fallback=False
    )
    session.disable_fallback()
    return session


def _fall_back(model: Any) -> Json:
    """See where an application would run, now that the driver has refused the GPU."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model.encode(), providers=[CUDA, CPU])
    return {"provider": session.get_providers()[0]}


def _infer(model: Any, device: Optional[int], provider: str = CUDA, optional: bool = False) -> Json:
    """Run a test model, and return its provider and how far its result is from NumPy's."""
    from .models import relative_error

    config = {} if device is None else {"session.disable_cpu_ep_fallback": "1"}
    given = model.random_input()
    # Before 8.5, TensorRT takes a convolution only if its weights are constant.
    constants = {"x1": given["x1"]} if provider == TENSORRT else {}
    try:
        session = open_session(model.encode(constants), device, provider, config=config)
    except Exception as error:
        if optional and _NO_KERNEL.search(str(error)):  # a build may leave operators out
            return {"absent": True}
        raise
    inputs = {name: given[name] for name in given if name not in constants}
    found = model.summary(session.run(None, inputs)[0])
    expected = model.answer(*(given[name].astype("float64") for name in sorted(given)))
    return {
        "provider": session.get_providers()[0],
        "error": relative_error(found, expected),
        "library": model.library,
    }


def _infer_in_c(model: Any, device: Optional[int]) -> Json:
    """Do as `_infer` does, through the C API."""
    from .c_session import CApi
    from .models import relative_error

    given = model.random_input()
    found = CApi().infer(model.encode(), given, device)
    expected = model.answer(*(given[name].astype("float64") for name in sorted(given)))
    return {"error": relative_error(found, expected.ravel()), "library": model.library}


def _try_model(model: protocol.ModelRecord, device: Optional[int]) -> Json:
    from .user_model import UnusableModelError, try_model

    try:
        return dict(try_model(model, device, open_session))
    except UnusableModelError as error:
        return {"unusable": str(error)}


def _torch(device: Optional[int]) -> Json:
    """Run a convolution in torch, which shares the stack's CUDA libraries, and return its error."""
    from .models import CONV, relative_error

    torch = importlib.import_module("torch")
    # A CPU build of torch is a fair choice beside a GPU build of ONNX Runtime.
    place = "cuda:{}".format(device) if device is not None and torch.version.cuda else "cpu"
    image, weights = CONV.random_input().values()
    found = torch.conv2d(
        *(torch.tensor(array.tolist(), device=place) for array in (image, weights))
    )
    return {"error": relative_error(found.cpu().tolist(), CONV.answer(image, weights))}


def _cudnn() -> Json:
    """Ask the loaded cuDNN which CUDA it was built for, since its file names do not tell."""
    paths = [path for path in _loaded() if "/libcudnn.so" in path]
    ask = getattr(ctypes.CDLL(paths[0]), "cudnnGetCudartVersion", None) if paths else None
    return {"cuda_major": ask() // 1000 if ask else None}
