"""Reads the resolver's inputs from the controller's disk: catalogue, requirements and wheel."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from ..catalog.store import load_catalog
from ..model.findings import FindingError, error
from ..model.host import Host
from ..model.stack import FileTree
from ..model.wheels import Wheel
from ..settings import StackSettings
from ..settings.files import FileSource
from ..support.local import sha256_file
from ..support.once import once
from ..support.versions import minor
from .choose.drift import is_held
from .choose.model import Application, ResolverInputs
from .choose.pythons import admits
from .locks.lockfiles import LockFile, system_of
from .release_files import bundled_listing, bundled_tree, read_tree


def local_inputs(
    host: Host, settings: StackSettings, locks: Sequence[LockFile] = ()
) -> ResolverInputs:
    """Return the resolver's inputs for a stack.

    An index is asked only for the tools that build a local project, the first time they are needed.
    A URL in `ort_wheel` is downloaded, unless the installed stack or one of `locks` has that file.
    """
    inputs = ResolverInputs(load_catalog())
    if settings.requirements or settings.extras:
        python = _python_for_markers(host, settings, locks)
        inputs = replace(inputs, application=application_for(settings, host, python, locks))
    if settings.wheel:
        from .packages.wheels import own_wheel

        known = _known_wheel(host, settings, locks)
        inputs = replace(inputs, own_wheel=own_wheel(settings.wheel, known))
    source = settings.build_source
    if settings.build and source and source.version:  # only a folder has a version
        inputs = replace(inputs, source_digest=_source_digest(source.location))
    own_locks = [lock for lock in locks if lock.stack == settings.name_in_locks]
    inputs = replace(inputs, files=tuple(_tree(host, each, own_locks) for each in settings.files))
    return _with_stored_digest(host, settings, inputs, locks)


def needs_download(host: Host, settings: StackSettings, locks: Sequence[LockFile]) -> bool:
    """Say whether the inputs cannot be read without downloading `ort_wheel`."""
    address = (settings.wheel or "").lower()
    if not address.startswith(("http://", "https://")):
        return False
    known = _known_wheel(host, settings, locks)
    return not known or known.build.files[0].sha256 != address.partition("#sha256=")[2]


def application_for(
    settings: StackSettings, host: Host, python: Version, locks: Sequence[LockFile] = ()
) -> Application:
    """Read `ort_requirements` and `ort_extras`, with markers evaluated for this host and Python.

    Local projects are built, with the build tools of `locks` where a bundle holds those.
    """
    from .packages.own import BuildSources
    from .project.requirements import read_application

    tools = {tool.path.parent for file in locks for tool in file.lock.build_tools if tool.local}
    # A host that is only described has no kernel, and projects recognise a Jetson by this word.
    kernel = host.kernel or ("tegra" if host.jetson else "")
    return read_application(
        settings.requirements,
        host.arch,
        python,
        settings.extras,
        settings.requirements_folder,
        kernel,
        BuildSources(settings.index_url, tuple(sorted(tools))),
    )


@once
def _source_digest(folder: str) -> str:
    """Digest the names and contents of the files that a build would get from this folder."""
    from .packages.archives import source_members

    digest = hashlib.sha256()
    for name, path in source_members(Path(folder)):
        assert isinstance(path, Path)
        content = os.readlink(path) if path.is_symlink() else sha256_file(path)
        digest.update(os.fsencode(f"{name}\0{content}\0"))
    return digest.hexdigest()


def _tree(host: Host, source: FileSource, locks: Sequence[LockFile]) -> FileTree:
    """Read one entry of `ort_files`. If the controller lacks it, a bundle's copy stands in."""
    if os.path.lexists(source.path):
        return read_tree(source.name, source.path)
    fitting = [lock for lock in locks if lock.system == system_of(host)] or locks
    bundled = {
        (lock.path.parent, digest)
        for lock in fitting
        for name, digest in lock.spec.files
        if name == source.name and bundled_listing(lock.path.parent, digest).is_file()
    }
    if len(bundled) == 1:
        return bundled_tree(source.name, *bundled.pop())
    message = f"ort_files names {source.path}, which the controller does not have."
    remedy = "Correct the path. For a bundle to carry it, run `ort-gpu lock` and `ort-gpu bundle`."
    if bundled:
        message += f" The bundle has several versions of {source.name} for such a host."
    raise FindingError(error("bad-setting", message, remedy))


def _known_wheel(host: Host, settings: StackSettings, locks: Sequence[LockFile]) -> Wheel | None:
    """Return the locked wheel whose hash `ort_wheel` names, or else the installed wheel."""
    for lock in locks:
        if lock.spec.wheel.build.files[0].sha256 in (settings.wheel or "").lower():
            return lock.spec.wheel
    installed = host.prefix.stack(settings.name)
    return installed.manifest.spec.wheel if installed and installed.manifest else None


def _python_for_markers(host: Host, settings: StackSettings, locks: Sequence[LockFile]) -> Version:
    """Return the likeliest Python that the project allows."""
    guess = _likely_python(host, settings)
    allowed = application_for(settings, host, guess, locks).python
    for number in sorted(range(6, 30), key=lambda number: abs(number - guess.minor)):
        python = Version(f"3.{number}")
        if admits(allowed, python):
            return python
    return guess


def _likely_python(host: Host, settings: StackSettings) -> Version:
    """Guess the Python, since markers on a pin of ONNX Runtime are read before it is chosen."""
    wanted = settings.python
    if isinstance(wanted, str):
        fitting = [python for python in host.pythons if python.asked == wanted]
    elif wanted.named and len(wanted.named.release) > 1:
        return minor(wanted.named)
    else:
        fitting = [python for python in host.pythons if wanted.allows(python.version)]
    usual = max(fitting, key=lambda python: python.default, default=None)
    return usual.version if usual else Version("3.12")


def _has_its_files(file: LockFile) -> bool:
    """Say whether a lock's files lie beside it, as in a bundle, so that no index is to be asked."""
    return file.path.parent.resolve() in file.lock.uv.path.resolve().parents


def _with_stored_digest(
    host: Host, settings: StackSettings, inputs: ResolverInputs, locks: Sequence[LockFile]
) -> ResolverInputs:
    """Use the digest of an earlier release, if a stack, a lock or a hold has stored that one.

    Without this, updating the tool would rebuild such stacks, stale their locks or lift the hold.
    """
    application = inputs.application
    installed = host.prefix.stack(settings.name)
    stored = [(file.spec, file.lock) for file in locks if file.stack == settings.name_in_locks]
    if installed and installed.manifest:
        stored.insert(0, (installed.manifest.spec, installed.manifest.lock))
    is_current = any(spec.application == application.digest for spec, _ in stored)
    hold_differs = installed and installed.held and not is_held(installed, settings, inputs)
    if not settings.requirements or not (hold_differs or (stored and not is_current)):
        return inputs
    from .packages.provenance import has_misplaced_package
    from .packages.query import HostKind
    from .project.former import as_stored, former_applications

    python = _python_for_markers(host, settings, locks)
    formers = former_applications(
        settings.requirements, host.arch, python, settings.extras, settings.requirements_folder
    )
    for former in formers:
        as_held = replace(application, digest=former.digest, ort=former.ort, own_code=())
        if installed and is_held(installed, settings, replace(inputs, application=as_held)):
            return replace(inputs, application=as_held)
    for spec, lock in () if is_current else stored:
        same = next((each for each in formers if each.digest == spec.application), None)
        if same:
            kept = as_stored(application, spec, lock)
            kind = HostKind(spec.python.version, host.arch, host.glibc or spec.wheel.build.glibc)
            if not kept or any(map(_has_its_files, locks)):
                return replace(inputs, application=kept or application)
            if has_misplaced_package(application, same, lock, kind, settings.index_url):
                return inputs
            return replace(inputs, application=kept)
    return inputs
