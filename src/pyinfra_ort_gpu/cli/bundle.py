"""ort-gpu bundle."""

import re
from dataclasses import replace
from pathlib import Path

import click
from packaging.version import Version

from ..build.inputs import gather_build
from ..plan.locks.gather import drop_unused, gather_all
from ..plan.locks.lockfiles import LockFile, files_of, read_folder, write
from ..plan.packages.python import standalone_python
from ..settings.sources import build_source


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--locks", default="locks", show_default=True, type=click.Path(path_type=Path))
@click.option(
    "--index-url",
    "indexes",
    multiple=True,
    envvar="ORT_GPU_INDEX_URL",
    show_envvar=True,
    help="A private index with its credentials, which lock files do not hold.",
)
@click.option(
    "--build",
    "release",
    metavar="RELEASE",
    help="Gather this release's source and its dependencies instead, for ort_wheel_mirror.",
)
@click.option("--source", help="With --build: a git URL or a folder, as in ort_build_source.")
def bundle(
    folder: Path, locks: Path, indexes: tuple[str, ...], release: str | None, source: str | None
) -> None:
    """Gather every file that the lock files name into FOLDER, for the setting ort_bundle.

    Running it again fetches only what is missing, and drops what no lock names any more.
    """
    if release or source:
        _for_build(folder, release, source)
        return
    if not (files := read_folder(locks)):
        raise click.UsageError(f"There is no lock file in {locks}. Run `ort-gpu lock` first.")
    if folder.resolve() == locks.resolve():
        raise click.UsageError("The bundle needs a folder other than the lock files'.")
    bundled = [_bundled(file, folder, indexes) for file in files]
    for file in bundled:  # last, so that a bundle never names a file that it lacks
        write(file)
    for old in read_folder(folder):
        if old.path not in {file.path for file in bundled}:
            old.path.unlink()
    drop_unused(folder, (file.lock for file in bundled))

    sizes = {each.sha256: each.size for file in bundled for each in files_of(file.lock)}
    click.echo(
        f"{folder}: {len(bundled)} locks, {len(sizes)} files, {sum(sizes.values()) >> 20} MB"
    )
    for file in bundled:
        if file.spec.cuda.source in ("packages", "jetpack"):
            click.echo(
                f"{file.path.name} also needs system packages: mirror them for ort_repo_url."
            )
        if sources := [p.name for p in file.lock.packages if not p.filename.endswith(".whl")]:
            click.echo(
                f"{file.path.name} has hosts build {', '.join(sources)}, which needs an index."
            )


def _for_build(folder: Path, release: str | None, location: str | None) -> None:
    if not release or not re.fullmatch(r"v?\d+\.\d+\.\d+", release):
        raise click.UsageError("--build takes the release to be built, such as 1.24.4.")
    version = Version(release)
    try:
        source = build_source(location, Path.cwd()) if location else None
    except ValueError as fault:
        raise click.UsageError(f"--source takes {fault}.") from None
    if source and source.version not in (None, version):
        raise click.UsageError(f"That folder holds release {source.version}, not {version}.")
    files = gather_build(version, source, folder)
    size = sum(file.stat().st_size for file in files) >> 20
    click.echo(f"{folder}: the source of {version} and {len(files) - 1} dependencies, {size} MB")
    click.echo(f"Deploy with ort_build=true, ort_version={version} and ort_wheel_mirror={folder}.")


def _bundled(file: LockFile, folder: Path, indexes: tuple[str, ...]) -> LockFile:
    lock, spec = file.lock, file.spec
    if spec.python.standalone and not lock.python:
        lock = replace(lock, python=standalone_python(spec.python.version, spec.wheel.build.arch))
    lock = gather_all(lock, folder, indexes, lambda what: click.echo(f"fetching {what}", err=True))
    return replace(file, path=folder / file.path.name, lock=lock, made_for="")
