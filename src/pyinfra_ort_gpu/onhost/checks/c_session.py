"""An inference through libonnxruntime's C API. With ctypes, so that hosts need no compiler."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, Dict, List, Optional

import numpy

_API_VERSION = 11  # of the oldest release
# Places in the struct OrtApi of onnxruntime_c_api.h, which only ever grows at its end.
PLACES = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetIntraOpNumThreads": 24,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "GetTensorShapeElementCount": 64,
    "GetTensorTypeAndShape": 65,
    "CreateCpuMemoryInfo": 69,
    "AddSessionConfigEntry": 130,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204,
    "CreateCUDAProviderOptions": 205,
    "UpdateCUDAProviderOptions": 206,
}
_WARNING, _FLOAT = 2, 1  # a logging level, and an element type


class CApi:
    """Calls the functions of libonnxruntime.so through its table `OrtApi`."""

    def __init__(self) -> None:
        library = ctypes.CDLL("libonnxruntime.so")
        library.OrtGetApiBase.restype = ctypes.POINTER(c_void_p)
        base = library.OrtGetApiBase()
        self.table = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_int)(base[0])(_API_VERSION)
        self.environment = self._make("CreateEnv", c_int(_WARNING), c_char_p(b"ort-gpu"))

    def infer(self, model: bytes, given: Dict[str, Any], device: Optional[int]) -> Any:
        """Run a model and return its output `y`, flattened. The process's end frees the memory."""
        session = self._make(
            "CreateSessionFromArray",
            self.environment,
            c_char_p(model),
            c_size_t(len(model)),
            self._options(device),
        )
        tensors = (c_void_p * len(given))(*map(self._tensor, given.values()))
        inputs = (_texts(list(given)), tensors, c_size_t(len(given)))
        output = self._make("Run", session, c_void_p(), *inputs, _texts(["y"]), c_size_t(1))
        count = c_size_t()
        shape = self._make("GetTensorTypeAndShape", output)
        self._call("GetTensorShapeElementCount", shape, byref(count))
        data = ctypes.string_at(self._make("GetTensorMutableData", output), 4 * count.value)
        return numpy.frombuffer(data, "float32")

    def _options(self, device: Optional[int]) -> c_void_p:
        options = self._make("CreateSessionOptions")
        self._call("SetIntraOpNumThreads", options, c_int(1))
        if device is not None:
            cuda = self._make("CreateCUDAProviderOptions")
            keys = _texts(["device_id", "arena_extend_strategy"])
            values = _texts([str(device), "kSameAsRequested"])
            self._call("UpdateCUDAProviderOptions", cuda, keys, values, c_size_t(2))
            self._call("SessionOptionsAppendExecutionProvider_CUDA_V2", options, cuda)
            no_fallback = c_char_p(b"session.disable_cpu_ep_fallback"), c_char_p(b"1")
            self._call("AddSessionConfigEntry", options, *no_fallback)
        return options

    def _tensor(self, array: Any) -> c_void_p:
        return self._make(
            "CreateTensorWithDataAsOrtValue",
            self._make("CreateCpuMemoryInfo", c_int(0), c_int(0)),
            c_void_p(array.ctypes.data),
            c_size_t(array.nbytes),
            (c_int64 * array.ndim)(*array.shape),
            c_size_t(array.ndim),
            c_int(_FLOAT),
        )

    def _make(self, name: str, *arguments: Any) -> c_void_p:
        """Call a function that returns a pointer through its last argument, and return that."""
        made = c_void_p()
        self._call(name, *arguments, byref(made))
        return made

    def _call(self, name: str, *arguments: Any) -> None:
        """Call a function of the table. Raises RuntimeError with its message if it fails."""
        status = ctypes.CFUNCTYPE(c_void_p)(self.table[PLACES[name]])(*arguments)
        if status:
            explain = ctypes.CFUNCTYPE(c_char_p, c_void_p)(self.table[PLACES["GetErrorMessage"]])
            said = explain(status).decode("utf-8", "replace")
            raise RuntimeError("{}: {}".format(name, " ".join(said.split())))


def _texts(texts: List[str]) -> Any:
    return (c_char_p * len(texts))(*(text.encode() for text in texts))
