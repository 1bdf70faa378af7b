"""Buildah with a store of its own, and a base image that is made here: no registry is asked."""

import os
import ssl
from pathlib import Path

import lab.images as images
from lab.cache import cached, tool
from lab.machine import CA_BUNDLE

# A base image lets pip, requests and uv trust what this machine trusts.
TRUST = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


class Buildah:
    """Call it with the arguments of `buildah`. It needs no container runtime and no cgroups."""

    def __init__(self, folder: Path):
        self._store = ["--storage-driver=overlay", "--root", folder, "--runroot", folder / "run"]

    def __call__(self, *args: object) -> str:
        variables = os.environ | {"BUILDAH_ISOLATION": "chroot"}
        return tool("buildah", *self._store, *args, env=variables)

    def make_base(self, name: str) -> None:
        """Store Debian 12 with apt and little else, as a distribution's own image has it."""
        trusted = Path(ssl.get_default_verify_paths().cafile or CA_BUNDLE)
        options = ("--variant=apt", f"--customize-hook=upload {trusted} /trusted.crt", *images.LEAN)
        recipe = (options, trusted.read_text())
        folder = cached("images/base", recipe, lambda to: images.mmdebstrap(to / "r.tar", *options))
        container = self("from", "scratch").strip()
        self("add", container, folder / "r.tar", "/")
        self("config", *(f"--env={variable}=/trusted.crt" for variable in TRUST), container)
        self("commit", "--rm", container, name)
