"""Lays out a generation's C API: libonnxruntime, its headers, and pkg-config and CMake files."""

import glob
import os
import re
import shutil
import tarfile
from typing import Dict, Optional

from ..agent import files
from ..agent.channel import TaskError
from . import protocol

_LIBRARY = re.compile(r"libonnxruntime(\.so[.\d]*|_providers_\w+\.so)$")
# Where Microsoft's archives put the public headers of a source tree.
_FLATTENED = re.compile(
    r"core/(session|providers/(cpu|tensorrt))/(onnxruntime_\w+|\w+_provider_factory)\.h$"
    r"|core/framework/provider_options\.h$"
)
_NESTED = re.compile(
    r"core/providers/(custom_op_context|resource|cuda/cuda_(context|resource))\.h$"
)

_PKG_CONFIG = """\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/libs
includedir=${{prefix}}/include/onnxruntime

Name: onnxruntime
Description: ONNX Runtime with CUDA
Version: {version}
Libs: -L${{libdir}} -lonnxruntime
Cflags: -I${{includedir}}
"""
_CMAKE_CONFIG = """\
get_filename_component(_ort_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET onnxruntime::onnxruntime)
  add_library(onnxruntime::onnxruntime SHARED IMPORTED)
  set_target_properties(onnxruntime::onnxruntime PROPERTIES
    IMPORTED_LOCATION "${_ort_prefix}/libs/libonnxruntime.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_ort_prefix}/include/onnxruntime")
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
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        libraries[name] = libraries[max(main, key=len)]

    version = manifest["ort"]["version"]
    for path, text in (
        ("pkgconfig/libonnxruntime.pc", _PKG_CONFIG.format(version=version)),
        ("cmake/onnxruntime/onnxruntimeConfig.cmake", _CMAKE_CONFIG),
        (
            "cmake/onnxruntime/onnxruntimeConfigVersion.cmake",
            _CMAKE_VERSION.format(version=version),
        ),
    ):
        path = os.path.join(generation, "lib", path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        files.write(path, text)
    return libraries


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
