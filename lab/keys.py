"""Throwaway OpenPGP keys that sign the lab's repositories."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lab.cache import cached, tool


class Key:
    """The key called `name`, made once per machine. With `subkey`, a subkey does the signing."""

    def __init__(self, name: str, *, subkey: bool = False):
        self._folder = cached(f"keys/{name}", subkey, lambda to: _generate(to, name, subkey))
        self.fingerprint = (self._folder / "fingerprint").read_text()
        self.armored = (self._folder / "public.asc").read_text()
        self.binary = (self._folder / "public.gpg").read_bytes()

    def sign(self, file: Path, *, detached: Path, inline: Path | None = None) -> None:
        """Write a detached signature of `file`, and with `inline` also a clear-signed copy."""
        with _home(self._folder / "home") as home:
            _gpg(home, "--armor", "--output", detached, "--detach-sign", file)
            if inline:
                _gpg(home, "--output", inline, "--clearsign", file)

    def signed_rpm(self, unsigned: Path) -> Path:
        """Return a cached copy of an rpm, signed with this key."""

        def sign(folder: Path) -> None:
            with _home(self._folder / "home") as home:
                macros = [f"_gpg_name {self.fingerprint}", f"_gpg_path {home}"]
                defines = [f"--define={m}" for m in [*macros, f"__gpg {shutil.which('gpg')}"]]
                tool("rpmsign", *defines, "--addsign", shutil.copy(unsigned, folder))

        return cached("signed/rpm", (unsigned, self.fingerprint), sign) / unsigned.name


def _gpg(home: Path, *args: object) -> str:
    return tool("gpg", "--homedir", home, "--batch", "--yes", "--passphrase=", *args)


@contextlib.contextmanager
def _home(template: Path | None = None) -> Iterator[Path]:
    """A private GnuPG home. Its agent ends by itself when the folder is removed."""
    with tempfile.TemporaryDirectory(prefix="lab-gpg-", ignore_cleanup_errors=True) as home:
        if template:
            shutil.copytree(template, home, dirs_exist_ok=True)
        yield Path(home)


def _generate(folder: Path, name: str, subkey: bool) -> None:
    with _home() as home:
        owner = f"Lab {name} <{name}@example.invalid>"
        _gpg(home, "--quick-generate-key", owner, "rsa2048", "sign", "never")
        listing = _gpg(home, "--with-colons", "--list-keys").splitlines()
        fingerprint = next(line.split(":")[9] for line in listing if line.startswith("fpr:"))
        if subkey:
            _gpg(home, "--quick-add-key", fingerprint, "rsa2048", "sign", "never")
        (folder / "fingerprint").write_text(fingerprint)
        _gpg(home, "--armor", "--output", folder / "public.asc", "--export")
        _gpg(home, "--output", folder / "public.gpg", "--export")
        shutil.copytree(home, folder / "home", ignore=shutil.ignore_patterns("S.*"))
