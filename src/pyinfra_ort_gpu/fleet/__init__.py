"""The fleet: pyinfra runs the jobs of `converge` on many hosts, and the run is reported."""

from importlib import import_module


def patch_for_gevent() -> None:
    """Patch the standard library as pyinfra's command does. Call it before importing `engine`."""
    import_module("pyinfra_cli")
