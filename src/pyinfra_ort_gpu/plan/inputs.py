"""Reads the resolver's inputs from the controller's disk: catalogue, requirements and wheel."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from ..catalog.store import load_catalog
from ..model.host import Host
from ..model.wheels import Wheel
from ..settings import StackSettings
from ..support.local import sha256_file
from ..support.once import once
from ..support.versions import minor
from .choose.drift import is_held
from .choose.model import Application, ResolverInputs
from .choose.pythons import admits
from .locks.lockfiles import LockFile


def local_inputs(
    host: Host, settings: StackSettings, locks: Sequence[LockFile] = ()
) -> ResolverInputs:
    """Return the resolver's inputs for a stack, without asking any index.

    A URL in `ort_wheel` is downloaded, unless the installed stack or one of `locks` has that file.
    """
    inputs = ResolverInputs(load_catalog())
    if settings.requirements or settings.extras:
        inputs = replace(inputs, application=_read_before_python_is_chosen(host, settings))
    if settings.wheel:
        from .packages.wheels import own_wheel

        known = _known_wheel(host, settings, locks)
        inputs = replace(inputs, own_wheel=own_wheel(settings.wheel, known))
    source = settings.build_source
    if settings.build and source and source.version:  # only a folder has a version
        inputs = replace(inputs, source_digest=_source_digest(source.location))
    return _with_stored_digest(host, settings, inputs, locks)


def needs_download(host: Host, settings: StackSettings, locks: Sequence[LockFile]) -> bool:
    """Say whether the inputs cannot be read without downloading `ort_wheel`."""
    address = (settings.wheel or "").lower()
    if not address.startswith(("http://", "https://")):
        return False
    known = _known_wheel(host, settings, locks)
    return not known or known.build.files[0].sha256 != address.partition("#sha256=")[2]


def application_for(settings: StackSettings, arch: str, python: Version) -> Application:
    """Read `ort_requirements` and `ort_extras`, with their markers evaluated for this Python."""
    from .project.requirements import read_application

    return read_application(
        settings.requirements, arch, python, settings.extras, settings.requirements_folder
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


def _known_wheel(host: Host, settings: StackSettings, locks: Sequence[LockFile]) -> Wheel | None:
    """Return the locked wheel whose hash `ort_wheel` names, or else the installed wheel."""
    for lock in locks:
        if lock.spec.wheel.build.files[0].sha256 in (settings.wheel or "").lower():
            return lock.spec.wheel
    installed = host.prefix.stack(settings.name)
    return installed.manifest.spec.wheel if installed and installed.manifest else None


def _read_before_python_is_chosen(host: Host, settings: StackSettings) -> Application:
    """Read the application for the likeliest Python that the project allows."""
    guess = _likely_python(host, settings)
    allowed = application_for(settings, host.arch, guess).python
    for number in sorted(range(6, 30), key=lambda number: abs(number - guess.minor)):
        python = Version(f"3.{number}")
        if admits(allowed, python):
            return application_for(settings, host.arch, python)
    return application_for(settings, host.arch, guess)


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


def _with_stored_digest(
    host: Host, settings: StackSettings, inputs: ResolverInputs, locks: Sequence[LockFile]
) -> ResolverInputs:
    """Use the application's older digest, if a stack, a lock or a hold has stored that one.

    Earlier releases left a project's hidden files out of the digest. Without this, updating the
    tool would rebuild such stacks.
    """
    application = inputs.application
    if application.digest == application.former_digest:
        return inputs
    from .project.contents import hidden_edit

    former = replace(inputs, application=replace(application, digest=application.former_digest))
    installed = host.prefix.stack(settings.name)
    if installed and is_held(installed, settings, former):
        return former
    stored = [(file.spec, file.lock) for file in locks if file.stack == settings.name]
    if installed and installed.manifest:
        stored.append((installed.manifest.spec, installed.manifest.lock))
    if any(spec.application == application.digest for spec, _ in stored):
        return inputs
    old = [lock for spec, lock in stored if spec.application == application.former_digest]
    return former if old and not hidden_edit(old[0], application) else inputs
