"""Lets a host import this package from text in memory. It is the argument of `python -c`."""

import base64
import importlib
import importlib.machinery
import json
import sys
import zlib
from typing import Any, Dict

ROOT = "_ort_gpu_sent"  # stands for `pyinfra_ort_gpu`, which a stack may have installed too
# This line is appended to this file's text. It reads bytes, since files may follow the request.
SERVE = "\nrun(sys.stdin.buffer.readline().decode(), 'onhost.agent.channel', 'serve')\n"


class Importer:
    """A finder and loader for `sys.meta_path`, which serves modules from memory."""

    def __init__(self, code: Any) -> None:
        """`code` maps each module's name to its lines, or is that mapping compressed."""
        if isinstance(code, str):
            code = json.loads(zlib.decompress(base64.b64decode(code)).decode())
        self.sources: Dict[str, str] = {ROOT + "." + name: "".join(code[name]) for name in code}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        package = any(other.startswith(name + ".") for other in self.sources)
        if not package and name not in self.sources:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=package)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        exec(compile(self.sources.get(name, ""), name, "exec"), module.__dict__)


def run(code: Any, module: str, function: str) -> None:
    """Make `code` importable, and call a function in one of its modules."""
    sys.meta_path.insert(0, Importer(code))
    getattr(importlib.import_module(ROOT + "." + module), function)()
