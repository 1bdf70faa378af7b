"""Who may read the files that the controller has sent, and how a model finds its weights.

The prefix holds each file once, under its hash. ONNX Runtime wants a model's weights beside it,
and refuses a symbolic link that leaves the model's folder. Only a file's owner may make a hard
link to it, so the owner assembles such models in each generation, for every user's `ort-verify`.
"""

import contextlib
import glob
import hashlib
import json
import os
import shutil
import stat
from typing import Dict, List, Optional, Sequence

from ..agent import files
from ..checks.protocol import ModelRecord
from .generations import tools
from .listing import FOLDER

_SENT = "/.ort-gpu/files/"
_MODEL_FILE_NAMES = ("model.onnx", "weights", "inputs.npz")
ASSEMBLED = ".models"  # a folder in each generation
_GRAPH = ".model.onnx"


def paths_of(model: ModelRecord) -> List[str]:
    """List all of a model's files on the host: its graph, its weights and its inputs."""
    inputs = [model["inputs"]] if model["inputs"] else []
    return [model["path"], *model["weights"].values(), *inputs]


def is_closed(model: ModelRecord, generation: str) -> bool:
    """Say whether this user may not read one of the files that were sent for a model."""
    sent = [path for path in paths_of(model) if _SENT in path]
    if model["path"].startswith(FOLDER + "/"):  # any file in its folder may hold its weights
        walk = os.walk(os.path.dirname(os.path.join(generation, model["path"])))
        sent += [os.path.join(folder, name) for folder, _, names in walk for name in names]
    return not all(os.access(path, os.R_OK) for path in sent if os.path.exists(path))


def set_modes(prefix: str, models: Sequence[ModelRecord], private: Sequence[str]) -> None:
    """Open the files that were sent for these models to every user, except the `private` ones."""
    for model in models:
        for path in paths_of(model):
            if path.startswith(tools(prefix, "files", "")):
                _set_mode(path, 0o600 if path in private else 0o644)


def close_packages(prefix: str) -> None:
    """Make the wheels and sources that were sent readable by the owner alone."""
    cache = tools(prefix, "cache")  # uv unpacks them there
    if os.path.isdir(cache) and os.stat(cache).st_mode & 0o077:
        os.chmod(cache, 0o700)
    for path in glob.glob(os.path.join(glob.escape(tools(prefix, "files")), "*", "*")):
        if os.path.basename(path) not in _MODEL_FILE_NAMES:
            _set_mode(path, 0o600)


def keep_assembled(generation: str, models: Sequence[ModelRecord]) -> None:
    """Link each model with external weights into one folder of the generation. Remove others."""
    wanted = {
        _folder_in(generation, model): model for model in models if not _has_weights_beside(model)
    }
    for folder in glob.glob(os.path.join(glob.escape(generation), ASSEMBLED, "*")):
        if folder not in wanted:
            files.remove(folder)
    for folder, model in wanted.items():
        _ensure_assembled(model, folder)


def prepare_for_others(generation: str, models: Sequence[ModelRecord]) -> List[str]:
    """Assemble these models, as another user could not. Return the paths of their sent files."""
    prefix = os.path.dirname(os.path.dirname(os.path.dirname(generation)))
    sent = tools(prefix, "files", "")
    paths = [path for model in models for path in paths_of(model) if path.startswith(sent)]
    for model in models:
        if _has_weights_beside(model) or not all(map(os.path.exists, paths_of(model))):
            continue
        folder = _folder_in(generation, model)
        _ensure_assembled(model, folder)
        paths += [os.path.join(folder, name) for name in _parts(model)]
    return paths


def scratch_parent(model: ModelRecord, generation: str) -> Optional[str]:
    """Choose the place for the temporary files of a model's check. None stands for the usual one.

    A model that has yet to be assembled needs a folder on its own file system. Any other check
    writes to memory, since a full disk must not fail a rollback.
    """
    if _has_weights_beside(model) or _is_assembled(model, _folder_in(generation, model)):
        return "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    folders = [os.path.dirname(path) for path in paths_of(model) if _SENT in path]
    return next((folder for folder in folders if os.access(folder, os.W_OK)), None)


def loadable_path(model: ModelRecord, generation: str, scratch: str) -> str:
    """Return a path at which the model has its weights beside it."""
    if _has_weights_beside(model):
        return os.path.join(generation, os.path.expanduser(model["path"]))  # it may be absolute
    folder = _folder_in(generation, model)
    if not _is_assembled(model, folder):
        folder = scratch
        # Outside the prefix, a copy would go to /tmp, which may be memory.
        _assemble(model, folder, may_copy=_SENT in scratch)
    return os.path.join(folder, _GRAPH)


def _set_mode(path: str, mode: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and stat.S_IMODE(status.st_mode) != mode:
            os.chmod(path, mode)


def _has_weights_beside(model: ModelRecord) -> bool:
    """Say whether a model has its weights beside it where it lies."""
    home = os.path.dirname(model["path"])
    weights = model["weights"].items()
    return all(os.path.realpath(path) == os.path.join(home, name) for name, path in weights)


def _parts(model: ModelRecord) -> Dict[str, str]:
    """Map each name in an assembled model's folder to the file that it stands for."""
    return {**model["weights"], _GRAPH: model["path"]}


def _folder_in(generation: str, model: ModelRecord) -> str:
    digest = hashlib.sha256(json.dumps(_parts(model), sort_keys=True).encode()).hexdigest()
    return os.path.join(generation, ASSEMBLED, digest[:16])


def _is_assembled(model: ModelRecord, folder: str) -> bool:
    def state(path: str) -> object:
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_mode

    try:
        parts = _parts(model).items()
        return all(state(os.path.join(folder, name)) == state(source) for name, source in parts)
    except OSError:
        return False


def _ensure_assembled(model: ModelRecord, folder: str) -> None:
    if not _is_assembled(model, folder):
        files.remove(folder)
        _assemble(model, folder, may_copy=True)


def _assemble(model: ModelRecord, folder: str, may_copy: bool) -> None:
    """Hard-link a model's graph and weights into `folder`, or copy them if that is allowed."""
    for name, source in _parts(model).items():
        target = os.path.join(folder, name)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        try:
            os.link(os.path.realpath(source), target)
        except OSError as error:
            if not may_copy:
                message = "{} cannot be linked beside it ({}). Deploy as the stack's owner first."
                raise OSError(message.format(name, error.strerror)) from None
            files.write(target, "", 0o600)  # it is closed until the copy gets the source's mode
            try:
                shutil.copy2(source, target)
            except OSError:
                files.remove(target)  # or it would leave the disk full
                raise
