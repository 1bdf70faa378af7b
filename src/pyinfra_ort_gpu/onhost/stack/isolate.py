"""Makes a generation find its own libraries, and no others.

`libs/` holds a link for every name by which a CUDA or cuDNN library is asked for. `bin/python`
puts that one folder first on the loader's path and starts the interpreter by its real path, so a
process that came in through `current` stays on its generation.
"""

import glob
import os
import re
from shlex import quote
from typing import Dict, List

from ...model import nvidia
from ...model.records import ManifestRecord, PlannedManifest
from ..agent import channel, files
from ..agent.channel import TaskError
from ..checks import startup
from . import c_api, content, protocol
from .generations import site_packages

# Sonames only: a toolkit's full file names change when its packages are upgraded.
_SONAME = r"\.so\.\d+(\.\d+)?$"
_TOOLKIT = re.compile(nvidia.pattern(nvidia.LIBRARIES, "libnpp") + ".*" + _SONAME)
# The driver compiles some GPU code at first use, and keeps it in the user's home. So do numba, CuPy
# and Triton, which fail without one that they can write, and a service seldom has one. The caches
# hold code, so another user's folder is never taken. An existing ~/.cache may hold models.
_LASTING_CACHE = """\
if [ -n "${CACHE_DIRECTORY-}" ] || [ ! -w "${HOME-}" ]; then
    _cache=${CACHE_DIRECTORY:-/var/tmp}
    _cache=${_cache%%:*}/ort-gpu-cuda-${EUID:-$(id -u)}
    [ -d "$_cache" ] || mkdir -m 700 "$_cache" 2>/dev/null || :
    if [ -O "$_cache" ] && [ ! -L "$_cache" ]; then
        export CUDA_CACHE_PATH="${CUDA_CACHE_PATH:-$_cache}"
        if [ ! -w ~ ]; then
            export NUMBA_CACHE_DIR="${NUMBA_CACHE_DIR:-$_cache/numba}"
            export CUPY_CACHE_DIR="${CUPY_CACHE_DIR:-$_cache/cupy}"
            export TRITON_CACHE_DIR="${TRITON_CACHE_DIR:-$_cache/triton}"
            [ -d ~/.cache ] || export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$_cache/xdg}"
        fi
    fi
    unset _cache
fi
"""


def isolate(generation: str, job: protocol.GenerationRequest) -> Dict[str, str]:
    """Write the generation's links and launchers. Return the path of each library by soname."""
    manifest = job["manifest"]
    libraries = _find(generation, manifest)
    missing = [name for name in job["needs"] if name not in libraries]
    if missing:
        message = "The stack needs {}, which its CUDA, cuDNN and TensorRT do not have.".format(
            ", ".join(missing)
        )
        raise TaskError(
            "library-missing", message, "Reinstall them, or use ort_cuda_source=wheels."
        )
    _link(generation, libraries, manifest["cudnn"]["version"])
    if manifest["tensorrt"]:
        # It opens its builder's resources by their full versions.
        parts = re.compile(
            r"libnvinfer_builder_resource\w*\.so\.{major}\.".format(**manifest["tensorrt"])
        )
        _symlink(generation, _matching(manifest["tensorrt"]["folder"], parts))
    if manifest["c_api"]:
        own = c_api.install(generation, os.path.join(site_packages(generation), "onnxruntime"), job)
        _symlink(generation, own)
        libraries.update(own)
    _write_launchers(generation, manifest)
    preload = [name for name in job["needs"] if not re.match(nvidia.TENSORRT, name)]
    _write_hook(generation, preload if manifest["ort"]["build"]["rpath"] else [])
    startup.add_hooks(site_packages(generation), manifest.get("strict", False))
    return libraries


def _find(generation: str, manifest: PlannedManifest) -> Dict[str, str]:
    """Return the path of each NVIDIA library by soname. The stack's own wheels come first."""
    found: Dict[str, str] = {}
    cudnn = manifest["cudnn"]
    if cudnn["folder"]:
        own = re.compile(nvidia.CUDNN + r"\.so\.{}$".format(cudnn["version"].partition(".")[0]))
        found.update(_matching(cudnn["folder"], own))
    tensorrt = manifest["tensorrt"]
    if tensorrt:
        own = re.compile(nvidia.TENSORRT + r"\.so\.{}$".format(tensorrt["major"]))
        found.update(_matching(tensorrt["folder"], own))
    for folder in reversed(manifest["cuda"]["folders"]):
        found.update(_matching(folder, _TOOLKIT))
    for folder in glob.glob(
        os.path.join(glob.escape(site_packages(generation)), "nvidia", "*", "lib")
    ):
        found.update(_matching(folder, re.compile("lib.*" + _SONAME)))
    return found


def _matching(folder: str, pattern: "re.Pattern[str]") -> Dict[str, str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    paths = {name: os.path.join(folder, name) for name in names if pattern.match(name)}
    return {name: path for name, path in paths.items() if os.path.exists(path)}


def _link(generation: str, libraries: Dict[str, str], cudnn: str) -> None:
    """Fill `libs/` with a link for each name by which a library may be asked for."""
    os.mkdir(os.path.join(generation, "libs"))
    links = {}
    for soname, path in sorted(libraries.items()):
        stem = soname.partition(".so")[0] + ".so"
        names = [soname, stem]  # cuDNN 8 asks for plain libnvrtc.so
        if soname.startswith("libcudnn"):
            # cuDNN asks for its parts by full version first, which a foreign copy would answer.
            real = os.path.realpath(path).rpartition(".so.")[2]
            for version in (cudnn.split("."), real.split(".")):
                names += [".".join([stem, *version[:length]]) for length in (2, 3)]
        links.update(dict.fromkeys(names, path))
    _symlink(generation, links)


def _symlink(generation: str, links: Dict[str, str]) -> None:
    folder = os.path.join(generation, "libs")
    for name, path in links.items():
        inside = path.startswith(generation + "/")
        os.symlink(os.path.relpath(path, folder) if inside else path, os.path.join(folder, name))


def _write_launchers(generation: str, manifest: PlannedManifest) -> None:
    """Write bin/python, bin/ort-run, env.sh and systemd.env, which set the loader's path."""
    programs, libraries = (os.path.join(generation, name) for name in ("bin", "libs"))
    # dash drops variables with names like my.setting; with -p, bash reads no start-up file.
    shebang = "#!/bin/bash -p\n" if os.path.exists("/bin/bash") else "#!/bin/sh\n"
    search = 'export {0}={1}"${{{0}:+:${0}}}"\n'.format

    os.symlink(manifest["python"]["path"], os.path.join(programs, ".python"))
    files.write(
        os.path.join(programs, "python"),
        shebang
        + search("LD_LIBRARY_PATH", quote(libraries))
        + _LASTING_CACHE
        + '_ORT_GPU_STARTED=1 exec {} "$@"\n'.format(quote(os.path.join(programs, ".python"))),
        0o755,
    )
    for name in ("python3", "python" + manifest["python"]["version"]):
        files.link("python", os.path.join(programs, name))

    fixed = {"ORT_GPU_GENERATION": generation}
    exports = search("LD_LIBRARY_PATH", quote(libraries)) + search("PATH", quote(programs))
    if manifest["c_api"]:
        exports += search("PKG_CONFIG_PATH", quote(os.path.join(generation, "lib", "pkgconfig")))
        exports += search("CMAKE_PREFIX_PATH", quote(generation))
    exports += "".join("export {}={}\n".format(name, quote(fixed[name])) for name in fixed)
    exports += _LASTING_CACHE
    files.write(os.path.join(generation, "env.sh"), exports)
    usage = '[ $# -gt 0 ] || { echo "usage: ort-run PROGRAM [ARGUMENT]..." >&2; exit 2; }\n'
    files.write(os.path.join(programs, "ort-run"), shebang + usage + exports + 'exec "$@"\n', 0o755)

    path = programs + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    variables = dict(fixed, LD_LIBRARY_PATH=libraries, PATH=path)
    lines = ['{}="{}"\n'.format(n, re.sub(r'([\\"`$])', r"\\\1", v)) for n, v in variables.items()]
    files.write(os.path.join(generation, "systemd.env"), "".join(lines))


def _write_hook(generation: str, preload: List[str]) -> None:
    """Install `hook.py`, and the .pth file that runs it whenever the stack's Python starts."""
    module = os.path.join(site_packages(generation), "_ort_gpu.py")
    files.write(module, channel.source("onhost.stack.hook"))
    call = "import _ort_gpu; _ort_gpu.start({!a}, {!a})\n".format(generation, preload)
    files.write(os.path.join(site_packages(generation), "_ort_gpu.pth"), call)


def write_watch(generation: str, manifest: ManifestRecord) -> None:
    """Write the file `watch`: the sizes and times by which the survey notices changed files."""
    site = site_packages(generation)
    own = [os.path.join(site, name) for name in ("_ort_gpu.py", "_ort_gpu.pth")]
    own += [os.path.join(site, name) for name in startup.HOOK_FILES]
    own += [os.path.join(generation, name) for name in ("bin/python", "bin/ort-run", "env.sh")]
    own += [os.path.join(generation, name) for name in ("systemd.env", "pyvenv.cfg")]
    own += [os.path.join(generation, name) for name in ("manifest.json", content.INSTALLED)]
    if manifest["c_api"]:
        for part in ("include", "lib/pkgconfig", "lib/cmake", "lib/link", "lib/run"):
            walk = os.walk(os.path.join(generation, part))
            own += [os.path.join(folder, name) for folder, _, names in walk for name in names]
    for folder, _, names in os.walk(site):
        own += [
            os.path.join(folder, name) for name in names if re.search(r"\.so(\.[\d.]+)?$", name)
        ]
    paths = [os.path.relpath(path, generation) for path in own] + [manifest["python"]["path"]]
    for soname, path in sorted(manifest["libraries"].items()):
        paths.append("libs/" + soname if path.startswith(generation + "/") else path)
    lines = []
    for path in paths:
        status = os.stat(os.path.join(generation, path))
        lines.append("{} {} {}\n".format(status.st_size, int(status.st_mtime), path))
    files.write(os.path.join(generation, "watch"), "".join(lines))
