"""Tiny stand-ins for NVIDIA's shared libraries, with the real sonames and symbol versions.

They load, report their version, and answer every other call with an error: nothing is computed.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lab.cache import cached, tool

# Which library defines a symbol. The first match wins.
OWNERS = {
    "libcudart": r"cuda[A-Z]|__cuda",
    "libcublasLt": "cublasLt",
    "libcublas": "cublas",
    "libcudnn": "cudnn",
    "libcufft": "cufft",
    "libcurand": "curand",
    "libnvrtc": "nvrtc",
    "libcuda": "cu[A-Z]",
}
CUDNN_8_PARTS = [f"{part}_{use}" for part in ("ops", "cnn", "adv") for use in ("infer", "train")]
CUDNN_9_PARTS = ["graph", "ops", "cnn", "adv", "heuristic"]
CUDNN_9_PARTS += ["engines_precompiled", "engines_runtime_compiled"]

# Looked up by name at run time, so no wheel lists them. ONNX Runtime 1.18 crashes without them.
DRIVER_CALLS = """
    cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuFuncSetAttribute
    cuFuncSetCacheConfig cuGetErrorName cuGetErrorString cuLaunchCooperativeKernel cuLaunchKernel
    cuLinkAddData_v2 cuLinkAddFile_v2 cuLinkComplete cuLinkCreate_v2 cuLinkDestroy
    cuModuleGetFunction cuModuleLoadData cuModuleUnload
"""


@dataclass(frozen=True)
class Library:
    """A stand-in shared library: its soname, the libraries that it needs, and its C source."""

    soname: str
    version: str = "0.0.0"
    needs: tuple["Library", ...] = ()
    source: str = ""

    @property
    def stem(self) -> str:
        return self.soname.split(".so")[0]

    def build(
        self, symbols: Iterable[str] = (), runpath: str = "$ORIGIN", *, arch: str = "x86_64"
    ) -> Path:
        """Compile it, defining those of `symbols` that the real library would."""
        stubs = [
            _stub(name)
            for name in sorted(symbols)
            if owner(name) == self.stem and not re.search(rf"\b{name}\(", self.source)
        ]
        marker = f'const char lab_{self.stem.replace("-", "_")}[] = "{self.version}";'
        source = "\n".join([marker, self.source, *stubs, ""])
        needed = [library.build(arch=arch) for library in self.needs]
        flags = ["-shared", "-fPIC", "-s", "-w", f"-Wl,-soname,{self.soname},-rpath,{runpath}"]
        flags += ["-Wl,-z,noseparate-code,--no-as-needed"]
        if self.stem != "libcuda":
            flags.append("-Wl,--default-symver")
        # The cross compiler comes without a C library; the loader supplies what little is used.
        compiler = ["gcc"] if arch == "x86_64" else [f"{arch}-linux-gnu-gcc", "-nostdlib"]
        command = [*compiler, *flags]

        def compile_it(folder: Path) -> None:
            output = folder / self.soname
            tool(*command, "-o", output, "-xc", "-", "-xnone", *needed, input=source)

        return (
            cached(f"libraries/{self.soname}", (source, command, needed), compile_it) / self.soname
        )


def owner(symbol: str) -> str | None:
    """Return the name of the NVIDIA library that defines a symbol, or None."""
    return next((stem for stem, pattern in OWNERS.items() if re.match(pattern, symbol)), None)


def cuda(component: str, minor: str, version: str) -> list[Library]:
    """The libraries of a component such as "cublas", at `version`, in CUDA `minor` ("12.8")."""
    major, point = map(int, minor.split("."))
    if component == "cudart":
        source = (
            f"int cudaRuntimeGetVersion(int *v) {{ *v = {major * 1000 + point * 10}; return 0; }}"
        )
        suffix = {10: minor, 11: "11.0"}.get(major, major)
        return [Library(f"libcudart.so.{suffix}", version, source=source)]
    if component == "cublas":
        light = Library(f"libcublasLt.so.{major}", version, source=_property("cublasLt", version))
        return [
            light,
            Library(f"libcublas.so.{major}", version, (light,), _property("cublas", version)),
        ]
    if component == "nvrtc":
        source = f"int nvrtcVersion(int *a, int *b) {{ *a = {major}; *b = {point}; return 0; }}"
        suffix = {10: minor, 11: "11.2"}.get(major, major)
        builtins = Library(f"libnvrtc-builtins.so.{minor}", version)
        return [Library(f"libnvrtc.so.{suffix}", version, source=source), builtins]
    if component == "cufft":
        needs = tuple(cuda("nvjitlink", minor, minor)) if major >= 12 else ()
        soname = f"libcufft.so.{max(major - 1, 10)}"
        return [Library(soname, version, needs, _property("cufft", version))]
    if component == "curand":
        return [Library("libcurand.so.10", version, source=_property("curand", version))]
    soname = {"nvjitlink": f"libnvJitLink.so.{major}", "cufile": "libcufile.so.0"}[component]
    return [Library(soname, version)]


def cudnn(version: str, cuda_major: int) -> list[Library]:
    """cuDNN and its parts. Like the real one, `cudnnCreate` asks for them by full version first."""
    major, minor, patch = map(int, version.split(".")[:3])
    parts = CUDNN_8_PARTS if major == 8 else CUDNN_9_PARTS
    if (major, minor) >= (9, 29):
        parts = [*parts, "ext", "engines_tensor_ir"]
    number = major * (1000 if major == 8 else 10000) + minor * 100 + patch
    suffixes = (f"{major}.{minor}.{patch}", f"{major}.{minor}", major)
    opens = " && ".join(
        "(" + " || ".join(f'dlopen("libcudnn_{part}.so.{s}", RTLD_NOW)' for s in suffixes) + ")"
        for part in parts
    )
    source = (
        f"void *dlopen(const char *, int);\n#define RTLD_NOW 2\n{_property('cudnn', version)}\n"
        f"unsigned long cudnnGetVersion(void) {{ return {number}; }}\n"
        f"unsigned long cudnnGetCudartVersion(void) {{ return {cuda_major * 1000}; }}\n"
        f"int cudnnCreate(void **handle) {{ return {opens} ? 0 : 1; }}"
    )
    label = f"{version}+cuda{cuda_major}"
    base = Library(f"libcudnn_{parts[0]}.so.{major}", label)
    rest = [Library(f"libcudnn_{part}.so.{major}", label, (base,)) for part in parts[1:]]
    return [Library(f"libcudnn.so.{major}", label, source=source), base, *rest]


def driver(minor: str, status: int = 100) -> Library:
    """libcuda for CUDA up to `minor`. `cuInit` gives `status`: 100 is no device, 34 the stub."""
    major, point = map(int, minor.split("."))
    source = (
        f"int cuInit(unsigned flags) {{ return {status}; }}\n"
        f"int cuDriverGetVersion(int *v) {{ *v = {major * 1000 + point * 10}; return 0; }}\n"
    )
    source += "\n".join(map(_stub, DRIVER_CALLS.split()))
    return Library("libcuda.so.1", minor, source=source)


def _property(prefix: str, version: str) -> str:
    numbers = ", ".join([*version.split("."), "0", "0"][:3])
    return f"int {prefix}GetProperty(int i, int *v) {{ *v = (int[]){{{numbers}}}[i]; return 0; }}"


def _stub(name: str) -> str:
    if re.search("Get(Error|Status)(String|Name)$", name) and owner(name) != "libcuda":
        return f'const char *{name}(void) {{ return "a stand-in library computes nothing"; }}'
    # 35 is cudaErrorInsufficientDriver, which the real runtime gives where there is no driver.
    return f"long {name}(void) {{ return {35 if owner(name) == 'libcudart' else 1}; }}"
