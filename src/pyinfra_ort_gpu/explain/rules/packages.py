"""What apt, dpkg, dnf and rpm say, and the faults of the system that stop any installer."""

from ..model import Rule
from .common import FETCH_FAULTS

_NO_PACKAGES = "`--data ort_cuda_source=wheels` needs no system packages"
_SOURCES = "/etc/apt/sources.list /etc/apt/sources.list.d"

RULES = (
    Rule(
        code="disk-full",
        phrases=(
            "No space left on device",
            "Disk quota exceeded",
            "You don't have enough free space in",
            "more space needed on the",
            "installing package ... needs ... B on the",
        ),
        # inotify reports its own limit with the same error number.
        until=("inotify ... No space left on device",),
        message="A file system is full. A stack takes 2 to 4 GB, and installers unpack into the "
        "temporary folder and their cache first.",
        remedy="Find it with `df -h` and `df -i`. Free space, set TMPDIR to a larger disk, or "
        "deploy to one with `--data ort_prefix=FOLDER`.",
    ),
    Rule(
        code="permission-denied",
        phrases=(
            "are you root",
            "Could not open lock file ... Permission denied",
            "requires superuser privilege",
            "has to be run with superuser privileges",
            "requested operation requires superuser",
            "sudo: a password is required",
            "sudo: a terminal is required",
            "is not in the sudoers file",
        ),
        message="The command needs root, and this user did not get it.",
        remedy="Run pyinfra with `--sudo` as a user who may use it. Without root, deploy with "
        "`--data ort_cuda_source=wheels`.",
    ),
    Rule(
        code="permission-denied",
        phrases=(
            "OSError: [Errno 13] Permission denied",
            "Permission denied (os error 13)",
            "cannot create directory ... Permission denied",
            "[Errno 30] Read-only file system",
            "Read-only file system (os error 30)",
            "cannot create directory ... Read-only file system",
        ),
        message="This user may not write to, or read, a folder that the install needs.",
        remedy='Run pyinfra with `--sudo`, or deploy with `--data ort_prefix="$HOME/ort-gpu"`.',
    ),
    Rule(
        code="host-locked",
        phrases=(
            "E: Could not get lock",
            "Error: Could not get lock",
            "is another process using it",
            "E: Unable to lock directory",
            "lock was locked by another process",
            "is locked by another process",
            "can't create transaction lock ... Resource temporarily unavailable",
            "Failed to obtain the transaction lock",
            "when waiting for lock on",
        ),
        message="Another installer holds the lock, often the automatic updates after a boot.",
        remedy="Wait until `pgrep -a 'apt|dpkg|dnf|unattended|^uv'` shows it gone, then run again. "
        "Do not delete the lock file.",
        effect_of=("permission-denied",),
    ),
    Rule(
        code="repo-conflict",
        phrases=(
            "Conflicting values set for option Signed-By regarding source {host}",
            "Conflicting values set for option",
        ),
        message="apt lists a repository on {host|one server} twice with different keys or "
        "options, and will do nothing until one entry goes.",
        remedy=f"Find both with `grep -rn '{{host|nvidia}}' {_SOURCES}`, delete the one without "
        "`signed-by`, then run `sudo apt-get update`.",
    ),
    Rule(
        code="repo-conflict",
        phrases=(
            "E: Malformed entry",
            "E: Malformed line",
            "is not known on line ... in source list",
            "The list of sources could not be read",
        ),
        message="One of apt's source lists is not valid, so apt reads none of them.",
        remedy="`sudo apt-get update` names the file and the line to correct.",
        effect_of=("repo-conflict",),
        weak=True,
    ),
    Rule(
        code="repo-conflict",
        phrases=("A later version is already installed", "without --allow-downgrades"),
        message="The install insists on an older version of a package than the host has, as "
        "scripts that pin cuda-keyring do.",
        remedy="Keep the installed version and drop the pin; `dpkg-query -W cuda-keyring` shows "
        "the keyring's.",
    ),
    Rule(
        code="repo-untrusted",
        phrases=(
            "NO_PUBKEY {key}",
            "EXPKEYSIG {key}",
            "Missing key {key}",
            "The following signatures were invalid",
            "The repository ... is not signed",
            "The repository ... is no longer signed",
            "GPG check FAILED",
            "Public key for ... is not installed",
            "repomd.xml GPG signature verification error",
            "but they are not correct for this package",
            "packages cannot be authenticated",
            "There were unauthenticated packages",
        ),
        message="A repository or package is unsigned, or the host does not trust its key "
        "({key|not named}). NVIDIA replaced its key in 2022, and newer distros have their own.",
        remedy="For NVIDIA's repository install its current cuda-keyring or key; for a mirror, "
        f"copy the signatures too. Leave signature checks on: {_NO_PACKAGES}.",
    ),
    Rule(
        code="package-failed",
        phrases=("dpkg was interrupted",),
        message="An earlier install was interrupted, and dpkg has not finished it.",
        remedy="Run `sudo dpkg --configure -a`.",
    ),
    Rule(
        code="package-failed",
        phrases=(
            "Unable to locate package {package}",
            "Package '{package}' has no installation candidate",
            "E: Version ... for '{package}' was not found",
            "Unable to find a match: {package}",
            "No match for argument: {package}",
            "filtered out by modular filtering",
        ),
        # dnf says the same of a package that it was asked to remove.
        until=("No packages marked for removal",),
        message="The host's repositories do not offer {package|a package}, or not in that "
        "version. NVIDIA's carries only some CUDA releases for each distro.",
        remedy="Run `sudo apt-get update && apt-cache policy {package|PACKAGE}` or `dnf list "
        f"--showduplicates {{package|PACKAGE}}`; {_NO_PACKAGES}.",
        effect_of=FETCH_FAULTS,
    ),
    Rule(
        code="package-failed",
        phrases=(
            "have unmet dependencies",
            "you have held broken packages",
            "Held packages were changed",
            "which is also in package",
            "conflicts with file from package",
            "to skip uninstallable packages",
            "to replace conflicting packages",
        ),
        message="The packages conflict with ones that are installed or held, or need ones that no "
        "repository offers. Mixing the distro's NVIDIA packages with NVIDIA's own does this.",
        remedy="See `apt-mark showhold` and `apt-get --simulate --fix-broken install`, or "
        f"`dnf check`; {_NO_PACKAGES}.",
        effect_of=FETCH_FAULTS,
    ),
    Rule(
        code="package-failed",
        phrases=(
            "Sub-process /usr/bin/dpkg returned an error code",
            "dpkg: error processing",
            "scriptlet failed, exit status",
            "Error: Transaction failed",
        ),
        message="A system package failed to install.",
        remedy="Its own error is in /var/log/apt/term.log or /var/log/dnf.rpm.log. Mend that, "
        "then run `sudo dpkg --configure -a` or repeat the dnf command.",
        effect_of=(*FETCH_FAULTS, "module-build-failed", "package-failed"),
        summary=True,
    ),
)
