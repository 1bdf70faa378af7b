"""Runs inside the Python under test, and reports what it sees. `judge` says what that means.

Each observation is sent at once, because a broken cuDNN ends the process without warning.
"""

import ctypes
import importlib
import os
import re
import traceback
from typing import Any, Callable, Dict, List, Optional

from ..model import nvidia
from ..model.records import Json
from . import protocol
from .channel import send

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"


@protocol.OBSERVE.served_by
def observe(job: protocol.Probe) -> None:
    """Run every check that goes through ONNX Runtime's Python package."""
    if not _step("import", _import):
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
    if job["tensorrt"] and device is not None:
        _step("TensorRT", _infer, models.CONV._replace(library="libnvinfer."), device, TENSORRT)
    if job["model"]:
        reference: Json = {}
        if _step("reference", _run_reference, job["model"], reference):
            _step("ort_model", _infer_users, job["model"], reference, device)
    if job["torch"]:
        _step("torch", _torch, device)
    _step("cudnn", _cudnn)


@protocol.OBSERVE_C_API.served_by
def observe_c_api(job: protocol.Probe) -> None:
    """Check the C API. It needs its own process, as the providers serve one ONNX Runtime only."""
    from . import models

    device = _step("driver", _driver, job["gpu"]).get("ordinal") if job["gpu"] else None
    if device is not None or not job["gpu"]:
        _step("C API", _infer_in_c, models.CONV, device)


def _step(name: str, action: Callable[..., Json], *arguments: Any) -> Json:
    """Run one step, and report and return what it saw. A step that raises saw nothing."""
    send({"step": name})
    try:
        seen = action(*arguments)
    except Exception:
        send({"step": name, "raised": traceback.format_exc(limit=-1)[-3000:], "loaded": _loaded()})
        return {}
    send({"step": name, "seen": seen, "loaded": _loaded()})
    return seen


def _loaded() -> List[str]:
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        return sorted(
            set(
                re.findall(
                    r" (/.*/lib(?:(?:cu|nv)[^/\n]*|onnxruntime)\.so[.\d]*)$", maps.read(), re.M
                )
            )
        )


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


def _driver(gpu: protocol.Gpu) -> Json:
    """Ask the driver itself for the GPU, since ONNX Runtime hides the driver's answers."""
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
    return {"ordinal": ordinal, "free": free.value if known else None}


def _session(model: Any, device: Optional[int], every_node: bool, provider: str = CUDA) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    providers: List[Any] = [CPU]
    if device is not None:
        # The arena takes no more than it is asked for, to spare the services on this GPU.
        providers = [(CUDA, {"device_id": device, "arena_extend_strategy": "kSameAsRequested"})]
        if provider == TENSORRT:
            providers = [(TENSORRT, {"device_id": device, "trt_max_workspace_size": 64 << 20})]
        if every_node:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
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


def _infer(model: Any, device: Optional[int], provider: str = CUDA) -> Json:
    from .models import relative_error

    session = _session(model.encode(), device, every_node=True, provider=provider)
    given = model.random_input()
    found = session.run(None, given)[0]
    expected = model.answer(*(given[name].astype("float64") for name in sorted(given)))
    return {
        "provider": session.get_providers()[0],
        "error": relative_error(found, expected),
        "library": model.library,
    }


def _infer_in_c(model: Any, device: Optional[int]) -> Json:
    from .c_session import CApi
    from .models import relative_error

    given = model.random_input()
    found = CApi().infer(model.encode(), given, device)
    expected = model.answer(*(given[name].astype("float64") for name in sorted(given)))
    return {"error": relative_error(found, expected.ravel()), "library": model.library}


def _run_reference(path: str, reference: Json) -> Json:
    """The user's model on the CPU. Its session, input and answers are left in `reference`."""
    session = _session(path, None, every_node=False)
    sizes = [32, 224, 1]  # for dimensions that the model leaves open
    while "expected" not in reference:
        given = _inputs_for(session, sizes.pop(0))
        try:
            reference.update(session=session, given=given, expected=session.run(None, given))
        except Exception:
            if not sizes:
                raise
    if not any(map(_is_floating, reference["expected"])):
        raise ValueError("the model has no floating-point output to compare")
    return {"outputs": len(reference["expected"])}


def _is_floating(output: Any) -> bool:
    return hasattr(output, "dtype") and output.dtype.kind == "f"


def _infer_users(path: str, reference: Json, device: Optional[int]) -> Json:
    """Against the CPU. Real models keep a few nodes on the CPU by design, so that is allowed."""
    from .models import relative_error

    session = reference["session"] if device is None else _session(path, device, every_node=False)
    pairs = zip(session.run(None, reference["given"]), reference["expected"])
    errors = [
        relative_error(found, expected) for found, expected in pairs if _is_floating(expected)
    ]
    return {"provider": session.get_providers()[0], "error": max(errors)}


def _inputs_for(session: Any, size: int) -> Dict[str, Any]:
    import numpy

    given = {}
    for tensor in session.get_inputs():
        kind = tensor.type[len("tensor(") : -1]
        dtype = numpy.dtype({"float": "float32", "double": "float64"}.get(kind, kind))
        shape = [
            n if isinstance(n, int) else size if axis else 1 for axis, n in enumerate(tensor.shape)
        ]
        # Ones are valid as token ids, masks and counts alike.
        values = (
            numpy.random.default_rng().random(shape) if dtype.kind == "f" else numpy.ones(shape)
        )
        given[tensor.name] = numpy.asarray(values).astype(dtype)
    return given


def _torch(device: Optional[int]) -> Json:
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
