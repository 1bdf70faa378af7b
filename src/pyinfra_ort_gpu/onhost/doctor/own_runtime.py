"""Recognizes a copy of ONNX Runtime inside another package, in a wheel or installed.

A copy may have any file name, or be linked into the package's own module, so it is told by text
that only the runtime's own code holds. A binary that merely calls the runtime has neither text.
"""

import mmap
import os
import re
from typing import Iterable, List

_TEXTS = (b"Session successfully initialized", b"CPUExecutionProvider")
# The runtime opens each provider for other hardware by this name, so nobody can rename those.
_PROVIDER = re.compile(r"libonnxruntime_providers_(?!shared\.)(\w+)\.so")


def holds_runtime(name: str, path: str) -> bool:
    """Say whether the binary at `path`, called `name` in its package, is such a copy."""
    if name.startswith("onnxruntime/"):  # that is the package `onnxruntime` itself, in some build
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return all(data.find(text) >= 0 for text in _TEXTS)
    except (OSError, ValueError):  # it is missing or empty
        return False


def providers(names: Iterable[str]) -> List[str]:
    """List what a copy can run on, given the names of the binaries in its package.

    >>> providers(["x/libonnxruntime_providers_shared.so", "x/libonnxruntime_providers_cuda.so"])
    ['cpu', 'cuda']
    """
    matches = (_PROVIDER.fullmatch(os.path.basename(name)) for name in names)
    return ["cpu", *sorted({match.group(1) for match in matches if match})]
