"""What a verdict depends on. Hosts use this module too, so it runs on Python 3.6."""

from typing import NamedTuple


class Fingerprint(NamedTuple):
    """Digests of all that a verdict depends on. The verdict is valid while they stay the same.

    Hosts store it as text, under the key `circumstances`. Only this class knows that text's form.

    >>> fingerprint = Fingerprint.parse("aa.bb+cc")
    >>> fingerprint
    Fingerprint(host='aa', login='bb', user_checks='cc')
    >>> str(fingerprint.without_host()), str(fingerprint.without_user_checks())
    ('bb+cc', 'aa.bb')
    """

    # The boot, the driver, the GPUs, the loader's cache, the stack's files and the checks' code.
    host: str
    login: str  # the deploy's user and its variables
    user_checks: str = ""  # `ort_model` and `ort_check`; empty if neither is set

    @classmethod
    def parse(cls, text: object) -> "Fingerprint":
        """Read the stored text. A damaged one gives a fingerprint that equals no real one."""
        rest, _, user_checks = str(text).partition("+")
        host, _, login = rest.rpartition(".")
        return cls(host, login, user_checks)

    def __str__(self) -> str:
        host = self.host + "." if self.host else ""
        user_checks = "+" + self.user_checks if self.user_checks else ""
        return host + self.login + user_checks

    def without_host(self) -> "Fingerprint":
        """Return what `checks.json` keeps. `ort-verify` works out the host's part at each run."""
        return self._replace(host="")

    def without_user_checks(self) -> "Fingerprint":
        """Return the fingerprint of a verification that runs only the built-in checks."""
        return self._replace(user_checks="")
