"""What pip and uv say, and downloads that fail, whichever program makes them."""

from ..model import Rule
from .common import FETCH_FAULTS, NEW_STACK

_ORT = "onnxruntime-gpu{specifier}"
# Installers report a failed attempt even when the next one works.
_RECOVERED = ("Successfully installed", "Successfully downloaded")
_MIRRORS = "`ort_index_url` and `ort_repo_url` name mirrors, and `ort-gpu bundle` needs no network"
_FIND_A_WHEEL = (
    f"`ort-gpu plan INVENTORY` says what fits each host and why, and {NEW_STACK} installs it; "
    "add `--data ort_build=true` where nothing does."
)

RULES = (
    Rule(
        code="download-failed",
        phrases=(
            "CERTIFICATE_VERIFY_FAILED",
            "invalid peer certificate",
            "Certificate verification failed",
            "SSL certificate problem",
        ),
        until=_RECOVERED,
        message="A server's certificate is not trusted: a proxy inspects TLS, the CA bundle is "
        "missing, or the clock is wrong.",
        remedy="Check `date`, and add the site's CA to the system's bundle. Point pip and uv at "
        "that with `export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt`.",
    ),
    Rule(
        code="download-failed",
        phrases=(
            "DO NOT MATCH THE HASHES",
            "Hash mismatch for",
            "Hash Sum mismatch",
            "File has unexpected size",
            "checksum doesn't match",
            "computed checksum did NOT match",
            "Wheel ... located at ... is invalid",
            "Failed to read from zip file",
        ),
        message="A downloaded file is not the one that was expected: it was cut short, a mirror "
        "is out of step, or the file was replaced.",
        remedy="Clear the cache with `uv cache clean`, `python -m pip cache purge` or `sudo "
        "apt-get clean`, and run again. If it recurs, find out why before accepting the new hash.",
        effect_of=("disk-full",),
    ),
    Rule(
        code="download-failed",
        phrases=(
            "401 Unauthorized",
            "401 Client Error",
            "403 Client Error",
            "(403 Forbidden)",
            "407 Proxy Authentication Required",
            "lack of valid authentication credentials",
        ),
        # A web server's own access log is full of these.
        until=(*_RECOVERED, 'HTTP/1.1" 401 Unauthorized'),
        message="A server or proxy refused the download's credentials.",
        remedy="Correct them in ~/.netrc or in the mirror's URL, and check `env | grep -i proxy`.",
    ),
    Rule(
        code="download-failed",
        phrases=(
            *(
                f"{lead} {{host}}"
                for lead in ("Failed to fetch", "Failed to fetch:", "sending request for url (")
            ),
            "E: Failed to fetch",
            "Failed to download `{package}==",
            "Failed to download distribution due to network timeout",
            "Failed to download metadata for repo",
            "Error downloading packages",
            "does not have a Release file",
            "Temporary failure resolving",
            "Could not resolve host",
            "after connection broken by",
            "pip._vendor.urllib3.exceptions",
            "OSError: HTTPSConnectionPool(",
            "OSError: HTTPConnectionPool(",
            "ERROR: HTTP error {digits} while getting",
            "curl: ({digits})",
        ),
        until=_RECOVERED,
        message="A download from {host|a server} failed: it cannot be reached from the host, or "
        "lacks the file.",
        remedy="Check `getent hosts {host|SERVER}` and `env | grep -i proxy` on the host, then run "
        f"again. {_MIRRORS}.",
        effect_of=FETCH_FAULTS,
    ),
    Rule(
        code="no-wheel",
        phrases=(
            *(
                phrase.replace("onnxruntime-gpu", name)
                for name in ("onnxruntime-gpu", "onnxruntime_gpu")
                for phrase in (
                    "No matching distribution found for onnxruntime-gpu",
                    "satisfies the requirement onnxruntime-gpu",
                )
            ),
            "there is no version of onnxruntime-gpu",
            "there are no versions of onnxruntime-gpu",
            "Because onnxruntime-gpu was not found in the",
            f"{_ORT} has no wheels with a matching",
            f"{_ORT} have no wheels with a matching",
            f"{_ORT} has no usable wheels",
            "Distribution `onnxruntime-gpu== ... doesn't have a source distribution or wheel",
            "onnxruntime_gpu- ... is not a supported wheel on this platform",
        ),
        message="No onnxruntime-gpu wheel of that version exists for this Python, architecture "
        "and glibc. Each release covers a few Pythons, and Jetsons need wheels of their own.",
        remedy=_FIND_A_WHEEL,
        effect_of=FETCH_FAULTS,
    ),
    Rule(
        code="no-wheel",
        phrases=(
            "Could not find a version that satisfies the requirement",
            "No solution found when resolving",
            "is not a supported wheel on this platform",
            "dependency is incompatible with the current platform",
        ),
        message="The installer found no file that fits this Python and platform, although the "
        "version may be listed.",
        remedy=_FIND_A_WHEEL,
        effect_of=(*FETCH_FAULTS, "no-wheel", "unresolvable"),
        weak=True,
    ),
    Rule(
        code="unresolvable",
        phrases=(
            "No matching distribution found for {package}",
            "Because {package} was not found in the package registry",
            "there is no version of {package}==",
            "ResolutionImpossible",
            "requirements are unsatisfiable",
            "versions have conflicting dependencies",
        ),
        message="The requirements cannot all be met: {package|one of them} conflicts with "
        "another, or has no release for this Python and platform.",
        remedy="Compare them with `python -m pip index versions {package|PACKAGE}`, and correct "
        "the name or loosen the pin. `ort_stacks` keeps applications that disagree apart.",
        effect_of=(*FETCH_FAULTS, "no-wheel"),
    ),
    Rule(
        code="python-unavailable",
        phrases=(
            "externally-managed-environment",
            "ensurepip is not available",
            "No interpreter found for",
            "No interpreter found at",
        ),
        message="This Python cannot be installed into: it is absent, belongs to the distro, or "
        "lacks the venv module.",
        remedy=f"Give ONNX Runtime an environment of its own with {NEW_STACK}. `ort_python` "
        "chooses the interpreter.",
    ),
)
