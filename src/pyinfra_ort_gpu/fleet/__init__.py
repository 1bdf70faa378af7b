"""Connects this package to pyinfra: runs a deploy on many hosts, and reports the run."""

from importlib import import_module


def patch_for_gevent() -> None:
    """Let gevent patch the standard library, as pyinfra's own command does when it starts.

    Call it before anything imports `ssl` or paramiko, as `engine` and `patches` do. paramiko would
    keep the blocking `select`, and hang on a host that is reached through a ProxyCommand.
    """
    import_module("pyinfra_cli")
