"""The interpreters that a stack may use."""

from functools import cache

from packaging.version import Version

from ...model.host import Host
from ...model.stack import PythonChoice
from ...support.versions import Wanted
from .model import StackRequest

# What python-build-standalone publishes, newest first. Only those with an ORT wheel are chosen.
_STANDALONE = tuple(Version(f"3.{number}") for number in range(20, 7, -1))


def python_options(request: StackRequest, standalone: bool) -> list[PythonChoice]:
    """List interpreters, best first: the stack's, the host's, packaged and standalone ones."""
    inputs = request.inputs
    return [
        option
        for option in _options(request, standalone)
        if inputs.packages.python in (None, option.version)
        and admits(inputs.application.python, option.version)
    ]


@cache
def admits(required: Wanted, python: Version) -> bool:
    """Say whether a project allows any patch release of a Python. Hosts are known by the minor."""
    return any(required.allows(Version(f"{python}.{patch}")) for patch in range(30))


def _options(request: StackRequest, standalone: bool) -> list[PythonChoice]:
    host = request.host
    wanted = request.settings.python
    if isinstance(wanted, str):
        return [PythonChoice(p.version, p.path) for p in host.pythons if p.asked == wanted]

    pythons = sorted(
        (python for python in host.pythons if not python.asked),
        key=lambda p: (p.default, p.path.startswith("/usr/"), p.version),
        reverse=True,
    )
    options = [PythonChoice(python.version, python.path) for python in pythons]
    platform = request.platform
    if host.root and platform:
        packaged = [python.version for python in platform.pythons]
        packaged += [] if pythons else [platform.python]
        options += [_packaged(host, version) for version in packaged]
    if request.settings.system_site_packages and not wanted:
        return options[:1]  # the distribution's modules are built for its own Python alone
    if not host.root:  # only root can install a missing distutils
        incomplete = {python.path for python in pythons if not python.distutils}
        options = [option for option in options if option.path not in incomplete]

    installed = host.prefix.stack(request.settings.name)
    if request.kept:
        kept = request.kept.python
        in_use = installed and installed.manifest and installed.manifest.spec.python == kept
        if kept.standalone:
            options.insert(0, _standalone(host, kept.version))
        elif installed and in_use and kept.path not in installed.gone:
            options.insert(0, kept)  # even if it is not on this login's PATH
        else:
            options.sort(key=lambda option: option.version != kept.version)
    if standalone:
        options += [_standalone(host, version) for version in _STANDALONE]
    return [option for option in options if wanted.allows(option.version)]


def _packaged(host: Host, version: Version) -> PythonChoice:
    """Return the distribution's Python of this version, or a standalone one if that is unsafe."""
    if not host.python_packages:
        return _standalone(host, version)
    return PythonChoice(version, f"/usr/bin/python{version}")


def _standalone(host: Host, version: Version) -> PythonChoice:
    """Return the standalone Python of this version, at its place in the prefix."""
    return PythonChoice(version, f"{host.prefix.path}/.ort-gpu/python/{version}/bin/python3", True)
