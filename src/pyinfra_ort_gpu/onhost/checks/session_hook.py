"""Runs inside a user's Python program, to report its ONNX Runtime sessions or refuse a fallback.

This file is copied out of the package and loaded while Python starts. So it stands alone, imports
nothing that Python has not loaded by then, and waits for the program to import ONNX Runtime.
The methods of `InferenceSession` are then wrapped in place. The class stays the same object, so
subclasses and `isinstance` are not affected.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow the start of every program
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Sequence

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
GPU_PROVIDERS = (CUDA, TENSORRT, "NvTensorRTRTXExecutionProvider")
_LIBRARIES = {
    CUDA: "libonnxruntime_providers_cuda.so",
    TENSORRT: "libonnxruntime_providers_tensorrt.so",
}
_SESSION_MODULE = "onnxruntime.capi.onnxruntime_inference_collection"


class CpuFallbackError(RuntimeError):
    """A session asked for a GPU provider and got none."""


def prefers_gpu(providers: "Sequence[str]") -> bool:
    """Say whether a GPU provider comes before the CPU's, which takes every node that it is offered.

    >>> prefers_gpu([CUDA, CPU]), prefers_gpu([CPU, CUDA]), prefers_gpu([])
    (True, False, False)
    """
    deciding = [name for name in providers if name == CPU or name in GPU_PROVIDERS]
    return bool(deciding) and deciding[0] != CPU


def start_strict() -> None:
    """Make each session that asks for a GPU provider and gets none raise `CpuFallbackError`."""
    _when_imported(lambda module: _wrap_sessions(module, Strict()))


def start_reporting(path: str) -> None:
    """Append a line to the file at `path` for each session that is made, and for its first run."""
    _when_imported(Reporter(path).attach)


class Attempt:
    """One making of a session. `set_providers`, and a fallback during `run`, each start another."""

    def __init__(self, model: str, asked: "List[str]", place: str) -> None:
        self.key = os.urandom(8).hex()
        self.model = model
        self.asked = asked
        self.place = place  # the file and line of the program that made the session
        self.got: List[str] = []
        self.reasons: List[str] = []
        self.during_run = False
        self.replaces = ""  # the key of the same session's previous attempt


class Listener:
    """Is told of each attempt. What it raises reaches the program."""

    def falling_back(self, attempt: Attempt, providers: "List[str]") -> None:
        """A run has failed, and ONNX Runtime is about to give the session these providers."""

    def made(self, session: "Any", attempt: Attempt) -> None:
        """The session exists."""

    def failed(self, attempt: Attempt) -> None:
        """A provider raised an error, which the program is about to get."""


class Strict(Listener):
    def falling_back(self, attempt: Attempt, providers: "List[str]") -> None:
        self._require_gpu(attempt, providers)

    def made(self, session: "Any", attempt: Attempt) -> None:
        self._require_gpu(attempt, attempt.got)

    def _require_gpu(self, attempt: Attempt, providers: "List[str]") -> None:
        setting = os.environ.get("ORT_GPU_STRICT") or "1"
        if setting not in ("0", "1"):
            raise ValueError("ORT_GPU_STRICT is {!r}, but must be 0 or 1.".format(setting))
        if setting == "0" or not prefers_gpu(attempt.asked) or prefers_gpu(providers):
            return
        summary = "The session for {} asked for {} and would have computed on the CPU.".format(
            attempt.model, ", ".join(attempt.asked)
        )
        advice = "ort_strict forbids that. ORT_GPU_STRICT=0 allows it for one process."
        raise CpuFallbackError("\n".join([summary, *attempt.reasons, advice]))


class Reporter(Listener):
    """Writes each event at once, so that a crash or `os._exit` loses none."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.not_yet_run: Dict[int, str] = {}  # the key of the attempt, by the session's id

    def attach(self, module: "Any") -> None:
        import atexit

        _wrap_sessions(module, self)
        for name in dir(module.Session):
            if name == "run" or name.startswith("run_"):
                _wrap(module.Session, name, self._run)
        self._write("process")
        atexit.register(self._write, "process")

    def made(self, session: "Any", attempt: Attempt) -> None:
        self.not_yet_run[id(session)] = attempt.key
        self._write("session", **vars(attempt))

    def failed(self, attempt: Attempt) -> None:
        self._write("session", **vars(attempt))

    def _run(self, original: "Any", session: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        result = original(session, *args, **kwargs)
        key = self.not_yet_run.pop(id(session), None)
        if key:
            self._write("ran", key=key)
        return result

    def _write(self, event: str, **details: object) -> None:
        try:
            with open("/proc/self/maps", "rb") as maps:
                context = b" /dev/nvidia-uvm\n" in maps.read()
            line = ascii(dict(details, event=event, pid=os.getpid(), context=context)) + "\n"
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, line.encode())
            finally:
                os.close(descriptor)
        except OSError:
            pass  # The program has outlived the observer, or has shut itself off from the file.


def _wrap_sessions(module: "Any", listener: Listener) -> None:
    """Tell `listener` what becomes of each session of ONNX Runtime's session module."""
    import weakref

    latest: Dict[int, Attempt] = {}  # by the session's id, since a subclass may not be hashable
    added: Any = weakref.WeakKeyDictionary()  # the providers that each SessionOptions was given

    def make(session: "Any", attempt: Attempt, call: "Callable[[], None]") -> None:
        if id(session) not in latest:
            weakref.finalize(session, latest.pop, id(session), None)
        latest[id(session)] = attempt
        try:
            call()
        except RuntimeError:  # a missing or invalid model raises other types
            listener.failed(attempt)
            raise
        attempt.got = list(module.Session.get_providers(session))
        if not attempt.reasons:
            attempt.reasons = _unreported_reasons(module, attempt)
        listener.made(session, attempt)

    def initialize(original: "Any", session: "Any", *args: "Any", **kwargs: "Any") -> None:
        given = dict(zip(("path_or_bytes", "sess_options", "providers"), args), **kwargs)
        asked = _names(given.get("providers"))
        if not asked and isinstance(given.get("sess_options"), module.C.SessionOptions):
            asked = list(added.get(given["sess_options"], []))
        attempt = Attempt(_model_name(given.get("path_or_bytes")), asked, _calling_line())
        make(session, attempt, lambda: original(session, *args, **kwargs))

    def set_providers(original: "Any", session: "Any", *args: "Any", **kwargs: "Any") -> None:
        previous = latest.get(id(session))
        if previous is None:
            original(session, *args, **kwargs)
            return
        providers = args[0] if args else kwargs.get("providers")
        error = sys.exc_info()[1]
        if error and providers is getattr(session, "_fallback_providers", ()):
            attempt = Attempt(previous.model, previous.asked, previous.place)
            attempt.during_run = True
            attempt.reasons = [_reason(error)]
            listener.falling_back(attempt, _names(providers))
        else:
            attempt = Attempt(previous.model, _names(providers), _calling_line())
        attempt.replaces = previous.key
        make(session, attempt, lambda: original(session, *args, **kwargs))

    def create(original: "Any", session: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        """Keep the provider's error, which ONNX Runtime only prints before it falls back."""
        try:
            return original(session, *args, **kwargs)
        except Exception as error:
            if id(session) in latest:
                latest[id(session)].reasons.append(_reason(error))
            raise

    def add_devices(original: "Any", options: "Any", *args: "Any", **kwargs: "Any") -> "Any":
        result = original(options, *args, **kwargs)
        devices = args[0] if args else []  # all of them belong to one provider
        added.setdefault(options, []).extend({device.ep_name for device in devices})
        return result

    _wrap(module.InferenceSession, "__init__", initialize)
    _wrap(module.InferenceSession, "_create_inference_session", create)
    _wrap(module.Session, "set_providers", set_providers)
    _wrap(module.C.SessionOptions, "add_provider_for_devices", add_devices)


def _wrap(owner: type, name: str, wrapper: "Callable[..., Any]") -> None:
    """Send calls of a method, if this release has it, through `wrapper(original, self, ...)`."""
    import functools

    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def method(*args: "Any", **kwargs: "Any") -> "Any":
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, method)


def _unreported_reasons(module: "Any", attempt: Attempt) -> "List[str]":
    """Say why GPU providers were left out with no exception: not built in, or not loadable.

    ONNX Runtime only logs the loader's error. Loading the library again gives the same error,
    whatever the program has done to its log.
    """
    reasons = []
    for name in attempt.asked:
        if name not in GPU_PROVIDERS or name in attempt.got:
            continue
        available = module.C.get_available_providers()
        if name not in available:
            message = "Specified provider '{}' is not in available provider names: {}."
            reasons.append(message.format(name, ", ".join(available)))
        elif name in _LIBRARIES:
            import _ctypes

            library = os.path.join(os.path.dirname(module.__file__), _LIBRARIES[name])
            try:
                _ctypes.dlclose(_ctypes.dlopen(library, os.RTLD_NOW))
            except OSError as error:
                reasons.append("Failed to load library {} with error: {}".format(library, error))
    return reasons


def _reason(error: BaseException) -> str:
    """Return an error's text on one line, without the C++ signatures before a CUDA failure."""
    text = " ".join(str(error).split())
    return text[max(0, text.rfind("CUDA failure")) :]


def _names(providers: "Any") -> "List[str]":
    """Return the names in a `providers` argument. What is wrong with it is for ORT to say."""
    if not isinstance(providers, (list, tuple)):
        return []
    return [str(each[0] if each and isinstance(each, tuple) else each) for each in providers]


def _model_name(model: object) -> str:
    if isinstance(model, bytes):
        return "a model of {} bytes in memory".format(len(model))
    return os.fsdecode(model) if isinstance(model, os.PathLike) else str(model)


def _calling_line() -> str:
    """Return the nearest "file:line" of the call stack outside ONNX Runtime and this hook."""
    frame = sys._getframe()
    while frame.f_back:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "onnxruntime" and not package.startswith("_ort_gpu"):
            break
        frame = frame.f_back
    return "{}:{}".format(frame.f_code.co_filename, frame.f_lineno)


def _when_imported(action: "Callable[[Any], None]") -> None:
    if _SESSION_MODULE in sys.modules:
        action(sys.modules[_SESSION_MODULE])
    else:
        sys.meta_path.insert(0, _ImportWatcher(action))


class _ImportWatcher:
    """Lets Python find and load the session module as usual, and then calls `action` with it."""

    def __init__(self, action: "Callable[[Any], None]") -> None:
        self.action = action
        self.loader: Any = None

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != _SESSION_MODULE:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                self.loader, spec.loader = spec.loader, self  # type: ignore[assignment]
                return spec
        return None

    def create_module(self, spec: "Any") -> "Any":
        return self.loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.action(module)
