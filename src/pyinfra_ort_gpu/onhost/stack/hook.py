"""Installed in each generation and run as its Python starts, to finish what bin/python began."""

import os
import sys


class Preloader:
    """Loads the stack's libraries before ORT, whose wheel may search a toolkit's folder first."""

    def __init__(self, paths: "list[str]") -> None:
        self.paths = paths

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Load the libraries when onnxruntime is imported. The import itself goes on as usual."""
        if name == "onnxruntime":
            import ctypes

            while self.paths:
                try:  # noqa: SIM105 (contextlib is slow to import)
                    ctypes.CDLL(self.paths.pop())
                except OSError:
                    pass  # ONNX Runtime will say what it misses


def start(generation: str, preload: "list[str]") -> None:
    """Undo what bin/python did to the environment, and have `preload` loaded before ORT."""
    libraries = generation + "/libs"
    # The loader has read the variable. Programs that this one starts get it back as it was.
    if os.environ.pop("_ORT_GPU_STARTED", None):
        rest = os.environ.pop("LD_LIBRARY_PATH", "").partition(":")[2]
        if rest:
            os.environ["LD_LIBRARY_PATH"] = rest
    if sys.executable.endswith("/bin/.python"):
        sys.executable = generation + "/bin/python"
    if preload:
        sys.meta_path.insert(0, Preloader([libraries + "/" + name for name in preload]))
