"""`ort-gpu bundle`: download what a fleet needs, for use without a network."""

import re
from dataclasses import replace
from pathlib import Path

import click
from packaging.version import Version

from ..build.inputs import gather_build
from ..plan.locks.gather import drop_unused, gather_all, gather_files
from ..plan.locks.lockfiles import LockFile, read_folder, write
from ..plan.packages.python import standalone_python
from ..settings.sources import build_source
from ..support.progress import say


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--locks",
    default="locks",
    show_default=True,
    type=click.Path(path_type=Path),
    help="The folder of lock files.",
)
@click.option(
    "--index-url",
    "indexes",
    multiple=True,
    envvar="ORT_GPU_INDEX_URL",
    show_envvar=True,
    help="The URL of a private index, with its credentials. Lock files do not store those.",
)
@click.option(
    "--build",
    "release",
    metavar="RELEASE",
    help="Instead, download what it takes to build this ONNX Runtime release from source. "
    "Then set ort_wheel_mirror to FOLDER.",
)
@click.option("--source", help="With --build: a git URL or a folder, as in ort_build_source.")
def bundle(
    folder: Path, locks: Path, indexes: tuple[str, ...], release: str | None, source: str | None
) -> None:
    """Download every file that the lock files name into FOLDER.

    To deploy without a network, set ort_bundle to that folder. Running this again downloads only
    what is missing, and deletes the files that no lock names any more.
    """
    if release or source:
        _bundle_sources(folder, release, source)
        return
    files = read_folder(locks)
    if not files:
        raise click.UsageError(f"There is no lock file in {locks}. Run `ort-gpu lock` first.")
    if folder.resolve() == locks.resolve():
        raise click.UsageError("FOLDER must not be the folder of lock files. Name another.")
    bundled = [_bundle_lock(file, folder, indexes) for file in files]
    for file in bundled:  # last, so that a bundle's locks never name a missing file
        write(file)
    for old in read_folder(folder):
        if old.path not in {file.path for file in bundled}:
            old.path.unlink()
    drop_unused(folder, bundled)

    sizes = [path.stat().st_size for path in folder.glob("files/*/*")]
    click.echo(f"{folder}: {len(bundled)} locks, {len(sizes)} files, {sum(sizes) >> 20} MB")
    for file in bundled:
        if file.spec.cuda.source in ("packages", "jetpack"):
            click.echo(
                f"{file.path.name} also needs system packages. "
                "Mirror their repository, and set ort_repo_url to the mirror."
            )
        sources = [p.name for p in file.lock.packages if not p.filename.endswith(".whl")]
        if sources:
            click.echo(
                f"{file.path.name} has no wheel for {', '.join(sources)}. "
                "Hosts build those from source, and need a package index to do so."
            )


def _bundle_sources(folder: Path, release: str | None, location: str | None) -> None:
    """Download a release's source and its build dependencies into `folder`, for `--build`."""
    if not release or not re.fullmatch(r"v?\d+\.\d+\.\d+", release):
        raise click.UsageError("--build takes the release to be built, such as 1.24.4.")
    version = Version(release)
    try:
        source = build_source(location, Path.cwd()) if location else None
    except ValueError as failure:
        raise click.UsageError(f"--source takes {failure}.") from None
    if source and source.version not in (None, version):
        raise click.UsageError(f"That folder holds release {source.version}, not {version}.")
    files = gather_build(version, source, folder)
    size = sum(file.stat().st_size for file in files) >> 20
    click.echo(f"{folder}: the source of {version} and {len(files) - 1} dependencies, {size} MB")
    click.echo(f"Deploy with ort_build=true, ort_version={version} and ort_wheel_mirror={folder}.")


def _bundle_lock(file: LockFile, folder: Path, indexes: tuple[str, ...]) -> LockFile:
    """Download one lock's files into `folder`, and return the lock file to write there."""
    lock = file.lock
    spec = file.spec
    if spec.python.standalone and not lock.python:
        lock = replace(lock, python=standalone_python(spec.python.version, spec.wheel.build.arch))
    lock = gather_all(lock, folder, indexes, lambda what: say(f"fetching {what}"))
    spec = gather_files(file, folder, lambda what: say(f"copying {what}"))
    return replace(
        file, path=folder / file.path.name, lock=lock, made_for="", spec=spec, sources=()
    )
