"""NVIDIA's libraries: their file names, and the wheels and system packages that hold them."""

from typing import Dict, Iterable, NamedTuple, Tuple

DRIVER = "libcuda.so.1"


class Library(NamedTuple):
    """One library of the CUDA toolkit."""

    stem: str  # its file name before ".so"
    extra: str  # the extra of NVIDIA's cuda-toolkit wheel that installs it
    project: str  # its own wheel's name, without "nvidia-" and "-cu12"
    package: str  # its deb's or rpm's name, without "-12-8"
    # The number in its soname, for each CUDA major in which that is not the major itself.
    numbers: Dict[int, str] = {}  # noqa: RUF012

    def soname(self, cuda_major: int) -> str:
        """Return the name by which programs link to this library in a CUDA major.

        >>> FFT.soname(12)
        'libcufft.so.11'
        """
        return "{}.so.{}".format(self.stem, self.numbers.get(cuda_major, cuda_major))

    def majors(self, version: str) -> Tuple[int, ...]:
        """Return the CUDA majors in which this library's soname ends in `version`.

        The result is empty if the number is unknown, or is the same in every major.

        >>> FFT.majors("11"), RAND.majors("10")
        ((12,), ())
        """
        number = version.partition(".")[0]
        if self.numbered_as_cuda:
            return (int(number),) if number.isdigit() else ()
        found = tuple(major for major in MAJORS if self.numbers.get(major, str(major)) == number)
        return () if found == MAJORS else found

    @property
    def numbered_as_cuda(self) -> bool:
        """Whether the number in its soname always starts with the CUDA major."""
        return all(number.startswith(str(major)) for major, number in self.numbers.items())

    def wheel(self, cuda_major: int) -> str:
        """Return the name of the wheel that holds this library.

        >>> BLAS.wheel(12), BLAS.wheel(13)
        ('nvidia-cublas-cu12', 'nvidia-cublas')
        """
        return "nvidia-" + self.project + ("-cu{}".format(cuda_major) if cuda_major < 13 else "")

    def folder(self, cuda_major: int) -> str:
        """Return the folder below `site-packages/nvidia` into which its wheel installs."""
        return self.project.replace("-", "_") if cuda_major < 13 else "cu{}".format(cuda_major)


MAJORS = (10, 11, 12, 13)
RUNTIME = Library("libcudart", "cudart", "cuda-runtime", "cuda-cudart", {10: "10.2", 11: "11.0"})
BLAS = Library("libcublas", "cublas", "cublas", "libcublas")
BLAS_LT = BLAS._replace(stem="libcublasLt")
FFT = Library("libcufft", "cufft", "cufft", "libcufft", {11: "10", 12: "11", 13: "12"})
RAND = Library("libcurand", "curand", "curand", "libcurand", dict.fromkeys(MAJORS, "10"))
RTC = Library("libnvrtc", "nvrtc", "cuda-nvrtc", "cuda-nvrtc", {10: "10.2", 11: "11.2"})
JIT_LINK = Library("libnvJitLink", "nvjitlink", "nvjitlink", "libnvjitlink")
# Every stack has these. cuDNN and cuFFT open the last two at run time.
CORE = (RUNTIME, BLAS, BLAS_LT, FFT, RAND, RTC, JIT_LINK)
SPARSE = Library("libcusparse", "cusparse", "cusparse", "libcusparse", {13: "12"})
SOLVER = Library("libcusolver", "cusolver", "cusolver", "libcusolver", {12: "11", 13: "12"})
FATBIN = Library("libnvfatbin", "nvfatbin", "nvfatbin", "libnvfatbin")
PROFILER = Library("libcupti", "cupti", "cuda-cupti", "cuda-cupti")
_NPP_PARTS = ("c", "ial", "icc", "idei", "if", "ig", "im", "ist", "isu", "itc", "s")
# To add a CUDA library, add it here. The survey, the planner and doctor all follow this table.
LIBRARIES = (
    *CORE,
    SPARSE,
    SOLVER,
    FATBIN,
    PROFILER,
    Library("libnvjpeg", "nvjpeg", "nvjpeg", "libnvjpeg"),
    *(Library("libnpp" + part, "npp", "npp", "libnpp") for part in _NPP_PARTS),
)
BY_STEM = {library.stem: library for library in LIBRARIES}

# The parts that libcudnn opens at run time. Later releases add more, which are used when present.
_CUDNN_PARTS = {
    8: "ops_infer ops_train cnn_infer cnn_train adv_infer adv_train",
    9: "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled",
}
CUDNN = r"libcudnn\w*"
TENSORRT = r"libnv(?:infer|onnxparser)\w*"


def stem(name: str) -> str:
    """Return a library's file name up to ".so", such as "libcublas" for "libcublas.so.12"."""
    return name.partition(".so")[0]


def pattern(libraries: Iterable[Library], *others: str) -> str:
    """Return a regular expression for the stem of any of these libraries."""
    return "(?:{})".format("|".join([*(library.stem for library in libraries), *others]))


def cuda_libraries(cuda_major: int) -> Tuple[str, ...]:
    """Return the sonames that ONNX Runtime needs of a CUDA major, or none for an unknown one."""
    linked = (RUNTIME, BLAS, *([BLAS_LT] if cuda_major > 10 else []), FFT, RAND)
    return tuple(each.soname(cuda_major) for each in linked if cuda_major in MAJORS)


def cudnn_libraries(cudnn_major: int) -> Tuple[str, ...]:
    """Return the soname of cuDNN's main library, followed by those of its parts."""
    parts = _CUDNN_PARTS.get(cudnn_major, "").split()
    stems = ["libcudnn", *("libcudnn_" + part for part in parts)]
    return tuple("{}.so.{}".format(name, cudnn_major) for name in stems)


def cudnn_wheel(cuda_major: int) -> str:
    """Return the name of cuDNN's wheel for a CUDA major."""
    return "nvidia-cudnn-cu{}".format(cuda_major)


def core_components(cuda_major: int) -> Tuple[Library, ...]:
    """Return one library for each of the CUDA wheels that every stack needs."""
    return (BLAS, RUNTIME, FFT, RAND, RTC, *([JIT_LINK] if cuda_major >= 12 else []))


def toolkit_extras(cuda_major: int) -> Tuple[str, ...]:
    """Return the extras of NVIDIA's cuda-toolkit wheel that every stack needs."""
    return tuple(library.extra for library in core_components(cuda_major))
