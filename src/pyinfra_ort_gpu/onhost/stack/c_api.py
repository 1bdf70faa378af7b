"""Lays out a generation's C API: libonnxruntime, its headers, and pkg-config and CMake files.

A program must outlive the generation that it was built with, so two libraries without code stand
between it and the real one:

- It is linked with `lib/link/libonnxruntime.so`. That names the same functions, without the
  version tags that would tie the program to one release.
- Its RUNPATH leads to `current/lib/run/libonnxruntime.so.1`, which loads that generation's CUDA
  libraries and then the real library. A RUNPATH alone would not reach the CUDA provider, which
  ONNX Runtime opens later.
"""

import glob
import os
import re
import shutil
import tarfile
from typing import Dict, List, Optional

from ..agent import files
from ..agent.channel import TaskError
from . import protocol, stubs

_LIBRARY = re.compile(r"libonnxruntime(\.so[.\d]*|_providers_\w+\.so)$")
# Where Microsoft's archives put the public headers of a source tree.
_FLATTENED = re.compile(
    r"core/(session|providers/(cpu|tensorrt))/(onnxruntime_\w+|\w+_provider_factory)\.h$"
    r"|core/framework/provider_options\.h$"
)
_NESTED = re.compile(
    r"core/providers/(custom_op_context|resource|cuda/cuda_(context|resource))\.h$"
)

_SONAME = "libonnxruntime.so.1"
_PKG_CONFIG = """\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/libs
includedir=${{prefix}}/include/onnxruntime

Name: onnxruntime
Description: ONNX Runtime with CUDA
Version: {version}
Libs: -L${{prefix}}/lib/link -lonnxruntime {runpath}
Cflags: -I${{includedir}}
"""
_CMAKE_CONFIG = """\
get_filename_component(_ort_prefix "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
if(NOT TARGET onnxruntime::onnxruntime)
  # For a SHARED library, CMake would put this generation's folder in the RUNPATH.
  add_library(onnxruntime::onnxruntime INTERFACE IMPORTED)
  set_target_properties(onnxruntime::onnxruntime PROPERTIES
    INTERFACE_LINK_OPTIONS "-L${{_ort_prefix}}/lib/link;{runpath}"
    INTERFACE_LINK_LIBRARIES "-lonnxruntime"
    INTERFACE_INCLUDE_DIRECTORIES "${{_ort_prefix}}/include/onnxruntime")
endif()
unset(_ort_prefix)
"""
_CMAKE_VERSION = """\
set(PACKAGE_VERSION "{version}")
if(NOT PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""


def public_header(path: str) -> Optional[str]:
    """Return the name that a source tree's file has among the C API's headers, if it is one."""
    top, _, rest = path.partition("include/onnxruntime/")
    if top or not rest:
        return None
    if _FLATTENED.match(rest):
        return os.path.basename(rest)
    return rest if _NESTED.match(rest) else None


def install(generation: str, package: str, job: protocol.GenerationRequest) -> Dict[str, str]:
    """Lay out the C API of the wheel in `package`. Return the path for each link in `libs/`."""
    manifest = job["manifest"]
    assert manifest["c_api"]
    headers = os.path.join(generation, "include", "onnxruntime")
    folder = os.path.join(package, "capi")
    if manifest["c_api"]["library"] == "archive":
        folder = os.path.join(generation, "lib", "onnxruntime")
    if manifest["c_api"]["library"] == "build":
        shutil.copytree(os.path.join(package, "include"), headers)
    for extra in manifest["extras"]:
        _unpack(job["files"][extra["sha256"]], extra["sha256"], headers, folder)

    found = glob.glob(os.path.join(glob.escape(folder), "libonnxruntime*"))
    libraries = {os.path.basename(p): p for p in found if _LIBRARY.match(os.path.basename(p))}
    main = [name for name in libraries if name.startswith("libonnxruntime.so")]
    if not main or not os.path.exists(os.path.join(headers, "onnxruntime_c_api.h")):
        message = "The stack's files hold no libonnxruntime.so, or no onnxruntime_c_api.h."
        raise TaskError("library-missing", message, "Check ort_wheel_mirror, or set ort_build.")
    # The soname is the full version up to 1.18, and libonnxruntime.so.1 since.
    for name in ("libonnxruntime.so", _SONAME):
        libraries[name] = libraries[max(main, key=len)]

    _write_stubs(generation, libraries[_SONAME], job["needs"])
    current = os.path.join(os.path.dirname(os.path.dirname(generation)), "current")
    # Unlike an RPATH, a RUNPATH is searched after the LD_LIBRARY_PATH that ort-run sets. So a new
    # generation's check gets that generation's libraries, though `current` has not moved yet.
    runpath = "-Wl,--enable-new-dtags,-rpath," + os.path.join(current, "lib", "run")
    escaped = re.sub(r"""([\s\\"'#$])""", r"\\\1", runpath)  # pkg-config and CMake agree on this
    version = manifest["ort"]["version"]
    for path, text in (
        ("pkgconfig/libonnxruntime.pc", _PKG_CONFIG.format(version=version, runpath=escaped)),
        ("cmake/onnxruntime/onnxruntimeConfig.cmake", _CMAKE_CONFIG.format(runpath=escaped)),
        (
            "cmake/onnxruntime/onnxruntimeConfigVersion.cmake",
            _CMAKE_VERSION.format(version=version),
        ),
    ):
        path = os.path.join(generation, "lib", path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        files.write(path, text)
    return libraries


def _write_stubs(generation: str, real: str, needs: List[str]) -> None:
    """Write the library that programs are linked with, and the one that they load."""
    libs = os.path.join(generation, "libs")
    to_link = stubs.library(real, soname=_SONAME, functions=stubs.exported_functions(real))
    to_run = stubs.library(real, needed=[*needs, os.path.join(libs, _SONAME)], rpath=libs)
    for name, content in (("link/libonnxruntime.so", to_link), ("run/" + _SONAME, to_run)):
        path = os.path.join(generation, "lib", name)
        os.mkdir(os.path.dirname(path))
        with open(path, "wb") as output:
            output.write(content)


def _unpack(path: str, sha256: str, headers: str, libraries: str) -> None:
    """Unpack headers and libraries. Only plain files are taken, so none can lead outside."""
    if files.sha256(path).hex() != sha256:
        raise TaskError("download-failed", path + " is damaged.", "Delete it and run again.")
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                match = re.search(r"(?:^|/)(include|lib)/(.+)", member.name)
                if not match or not member.isfile() or {"..", ""} & set(match.group(2).split("/")):
                    continue
                kind, name = match.groups()
                stream = archive.extractfile(member)
                if stream and (kind == "include" or _LIBRARY.match(name)):
                    target = os.path.join(headers if kind == "include" else libraries, name)
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    with open(target, "wb") as output:
                        shutil.copyfileobj(stream, output)
    except (tarfile.TarError, EOFError) as error:
        message = "{} is a damaged or incomplete archive: {}.".format(os.path.basename(path), error)
        raise TaskError("download-failed", message, "Replace it at its source.") from None
