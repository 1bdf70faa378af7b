"""Reads `ort_model`: the user's own ONNX models, which join the verification."""

import mmap
import os
import re
import zipfile
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..onhost.stack.listing import FOLDER
from ..support.once import once
from . import values
from .files import FileSource

_KEYS = ("path", "host_path", "inputs", "tolerance", "min_speedup")
# In ONNX's encoding, the key "location" and the length of its value, which names a file of weights.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])")


@dataclass(frozen=True)
class UserModel:
    """One entry of `ort_model`: a model on the controller or on the host, and how to check it."""

    name: str
    path: Path | None = None  # on the controller
    host_path: str | None = None
    inputs: Path | None = None
    tolerance: float = 0.02
    min_speedup: float | None = None
    weights: tuple[str, ...] = ()  # the files beside `path` that hold its external data
    in_generation: str | None = None  # its relative path there, if `ort_files` holds it
    written: str = ""  # `path` as the setting has it


def models(value: object, folder: Path) -> tuple[UserModel, ...]:
    """Read one model or a list. Models with the same file name get a number to tell them apart."""
    entries = value if isinstance(value, list | tuple) else [value]
    found = [_model(entry, folder) for entry in entries]
    counts = Counter(model.name for model in found)
    return tuple(
        replace(model, name=f"{model.name} ({number})") if counts[model.name] > 1 else model
        for number, model in enumerate(found, 1)
    )


def _model(entry: object, folder: Path) -> UserModel:
    given = entry if isinstance(entry, Mapping) else {"path": entry}
    given = {key: value for key, value in given.items() if value is not None}
    if set(given) - set(_KEYS) or ("path" in given) == ("host_path" in given):
        raise ValueError(
            "a file, a list, or a mapping with either path or host_path, and optionally "
            + ", ".join(_KEYS[2:])
        )
    numbers = {key: _number(key, given[key]) for key in _KEYS[3:] if key in given}
    inputs = values.controller_file(given["inputs"], folder) if "inputs" in given else None
    if inputs and not zipfile.is_zipfile(inputs):
        raise ValueError(f"inputs in an .npz file, as numpy.savez writes; {inputs} is not one")
    model = UserModel(
        name="",
        inputs=inputs,
        tolerance=numbers.get("tolerance", UserModel.tolerance),
        min_speedup=numbers.get("min_speedup"),
    )
    if "host_path" in given:
        place = values.text(given["host_path"])
        if not place.startswith(("/", "~/")):
            raise ValueError("a host_path that starts with / or ~/")
        return replace(model, name=PurePosixPath(place).name, host_path=place)
    path = values.controller_path(given["path"], folder)
    return replace(model, name=path.name, path=path, written=values.text(given["path"]))


def locate(model: UserModel, files: tuple[FileSource, ...]) -> UserModel:
    """Find a model among `ort_files`, or else on the controller. Raises ValueError if neither.

    It is among them if its path leads into one, or is that in a generation: "files/models/a.onnx".
    """
    if not model.path:
        return model
    for source in files:
        home = PurePosixPath(FOLDER, source.name)
        spellings = [
            (os.path.abspath(model.path), os.path.abspath(source.path)),
            (os.path.realpath(model.path), os.path.realpath(source.path)),
        ]
        if not model.path.is_file():
            spellings.append((os.path.normpath(model.written), str(home)))
        for path, start in spellings:
            if Path(path).is_relative_to(start):
                inner = Path(path).relative_to(start)
                if source.path.exists():  # otherwise a bundle has it, or the plan refuses
                    values.controller_file(inner, source.path)
                return replace(model, path=None, in_generation=str(home / inner))
    return replace(model, weights=_weights(values.controller_file(model.path, Path())))


def _number(key: str, value: object) -> float:
    with suppress(ValueError):
        number = float(str(value))  # to YAML, 1e-3 is text
        if 0 <= number < 1e9:
            return number
    raise ValueError(f"a number from 0 up as {key}")


@once
def _weights(path: Path) -> tuple[str, ...]:
    """Return the relative paths of the external weights files that an ONNX model refers to."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            names = set()
            for match in _LOCATION.finditer(data):
                size = sum((byte & 127) << 7 * place for place, byte in enumerate(match[1]))
                names.add(os.path.normpath(os.fsdecode(data[match.end() : match.end() + size])))
    except (OSError, ValueError) as error:
        raise ValueError(f"an ONNX file that can be read; {path} cannot: {error}") from None
    # ONNX Runtime reads no weights from outside the model's folder. It names any that are missing.
    inside = (name for name in sorted(names) if not name.startswith(("/", "../")))
    return tuple(name for name in inside if os.path.isfile(path.parent / name))
