"""The argument of `python -c` on a host. Reads this package and a job from standard input."""

import base64
import importlib
import importlib.machinery
import json
import sys
import zlib
from typing import Any


class Importer:
    def __init__(self, packed: str) -> None:
        self.packed = packed
        self.sources = json.loads(zlib.decompress(base64.b64decode(packed)).decode())

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.sources:
            return None
        package = any(other.startswith(name + ".") for other in self.sources)
        return importlib.machinery.ModuleSpec(name, self, is_package=package)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self.sources[module.__name__], module.__name__, "exec"), module.__dict__)


if __name__ == "__main__":
    sys.meta_path.insert(0, Importer(sys.stdin.readline()))
    importlib.import_module("onhost.channel").serve(json.loads(sys.stdin.readline()))
