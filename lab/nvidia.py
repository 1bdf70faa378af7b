"""NVIDIA's CUDA and Jetson repositories, in their real layout, filled with stand-ins."""

from collections.abc import Collection, Mapping, Sequence

from packaging.version import Version

import lab.cuda_packages as cuda_packages
import lab.wheels as wheels
from lab.identities import BOARDS, IDENTITIES, jetpack_of
from lab.keys import Key
from lab.packages import Package, Target
from lab.repository import Repository
from lab.server import FileServer

# By default, the libraries of a CUDA major define what this onnxruntime-gpu release imports.
RELEASES = {11: "1.18.1", 12: "1.26.0", 13: "1.32.0"}
CUDNN = {11: ["8.9.7.29"], 12: ["8.9.7.29", "9.10.2.21"], 13: ["9.14.0.64"]}
PIN = "Package: *\nPin: release l=NVIDIA CUDA\nPin-Priority: 600\n"
KEYRING = "/usr/share/keyrings/cuda-archive-keyring.gpg"


def cuda_repository(
    server: FileServer,
    identity: str,
    *minors: str,
    arch: str = "x86_64",
    cudnn: Mapping[int, Sequence[str]] = CUDNN,
    releases: Sequence[str] | None = None,
    real: Collection[str] = (),
    extra: Sequence[Package] = (),
    fault: str | None = None,
) -> Repository:
    """Serve `<distro>/<arch>/` for an identity such as "ubuntu-22.04", with these CUDA minors.

    `real` names the components ("cudart", "cublas", "cudnn", ...) that hold NVIDIA's libraries.
    The stand-ins link with the onnxruntime-gpu `releases`; pass () where nothing loads them.
    A `fault` is "wrong-key" (an impostor's key file and signatures), "wrong-signature" (the right
    key file, an impostor's signatures) or "unsigned" (the cuBLAS rpms, or apt's index).
    """
    if fault not in (None, "wrong-key", "wrong-signature", "unsigned"):
        raise ValueError(f"no fault is called {fault!r}")
    distro = IDENTITIES[identity]
    target = Target(distro.kind, arch)
    folder = "x86_64" if arch == "x86_64" else "sbsa"
    signer = Key("impostor") if fault in ("wrong-key", "wrong-signature") else None
    repository = Repository(
        server,
        f"{distro.repo}/{folder}",
        target,
        signer=signer,
        origin="NVIDIA",
        label="NVIDIA CUDA",
    )
    offered = signer if fault == "wrong-key" else repository.key
    (repository.folder / distro.key_file).write_text(offered.armored)

    packages = cuda_packages.driver("580.65.06", target)
    newest = {}
    for minor in sorted(minors, key=Version):
        major = Version(minor).major
        linked = [RELEASES[major]] if releases is None and major in RELEASES else releases or ()
        symbols = wheels.imported_symbols(*linked)
        packages += cuda_packages.toolkit(minor, target, symbols=symbols, real=real)
        newest[major] = minor, symbols
    for major, (minor, symbols) in newest.items():
        for version in cudnn.get(major, ()):
            options = {"symbols": symbols, "real": "cudnn" in real}
            packages += cuda_packages.cudnn(version, minor, target, **options)

    name = f"cuda-{distro.repo}"
    if target.kind == "deb":
        (repository.folder / f"{name}.pin").write_text(PIN)
        files = {
            KEYRING: offered.binary,
            f"/etc/apt/sources.list.d/{name}-{folder}.list": repository.source_line(KEYRING),
            "/etc/apt/preferences.d/cuda-repository-pin-600": PIN,
        }
        conffiles = [path for path in files if path.startswith("/etc/")]
        packages.append(Package("cuda-keyring", "1.1-1", files, conffiles=conffiles, any_arch=True))
    else:
        text = repository.repo_file(f"{name}-{folder}", f"{repository.url}/{distro.key_file}")
        (repository.folder / f"{name}.repo").write_text(text)
    repository.publish(*packages, *extra)
    if fault == "unsigned":
        repository.publish(*(p for p in packages if p.name.startswith("libcublas")), signed=False)
    return repository


def jetson_repositories(
    server: FileServer,
    l4t: str,
    board: str = "orin",
    *,
    arch: str = "aarch64",
    symbols: Collection[str] = (),
    extra: Sequence[Package] = (),
) -> tuple[Repository, Repository]:
    """Serve `common` (JetPack's components) and `<soc>` (the board's packages) for a release.

    Call it again with another release to add that suite to the same server.
    """
    jetpack = jetpack_of(l4t)
    target = Target("deb", arch)
    key = Key("jetson", subkey=True)
    (server.folder / "jetson-ota-public.asc").write_text(key.armored)
    release = Version(l4t)
    soc = "som" if release.major >= 38 else BOARDS[board].soc
    suite = f"r{release.major}.{release.minor}"
    common, own = (
        Repository(server, path, target, key=key, suite=suite, origin="Nvidia", label="L4T")
        for path in ("common", soc)
    )

    runtime, headers = cuda_packages.cudnn(jetpack.cudnn, jetpack.cuda, target, symbols=symbols)
    tail = jetpack.cuda.replace(".", "-")
    cudnn_name = "nvidia-cudnn8" if release.major < 36 else "nvidia-cudnn"
    metas = {
        "nvidia-cuda": [f"cuda-{'toolkit' if release.major == 32 else 'runtime'}-{tail}"],
        cudnn_name: [f"{runtime.name} (= {runtime.version})"],
    }
    if release.major == 32:
        metas["nvidia-jetpack"] = list(metas)
    else:
        metas |= {
            "nvidia-cuda-dev": ["nvidia-cuda", f"cuda-toolkit-{tail}"],
            f"{cudnn_name}-dev": [cudnn_name, headers.name],
            "nvidia-jetpack-runtime": list(metas),
            "nvidia-jetpack-dev": ["nvidia-cuda-dev", f"{cudnn_name}-dev"],
            "nvidia-jetpack": ["nvidia-jetpack-runtime", "nvidia-jetpack-dev"],
        }
    common.publish(
        *cuda_packages.toolkit(jetpack.cuda, target, symbols=symbols, tegra=True),
        runtime,
        headers,
        *(Package(name, f"{jetpack.version}-b1", depends=needs) for name, needs in metas.items()),
        *extra,
    )
    own.publish(*cuda_packages.board(l4t, jetpack.cuda, target, symbols))
    return common, own
