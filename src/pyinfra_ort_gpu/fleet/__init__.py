"""Connects this package to pyinfra: runs a deploy on many hosts, and reports the run."""

from importlib import import_module


def patch_for_gevent() -> None:
    """Let gevent patch the standard library, as pyinfra's own command does when it starts.

    Call it before anything imports `ssl` or `engine`.
    """
    import_module("pyinfra_cli")
