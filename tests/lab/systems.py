"""What the tests of packages, the loader, Jetsons and the driver ask of a lab host."""

import re
import subprocess

from lab import Lab
from lab.identities import IDENTITIES
from lab.summary import summary_rows
from pyinfra_ort_gpu.remote.agent import Agent
from pyinfra_ort_gpu.remote.connection import Output, survey
from pyinfra_ort_gpu.settings import parse_settings

DEPLOY, REMOVE = "deploys/ort_gpu.py", "deploys/remove.py"
# As on RHEL 9, python3 is 3.9, and 3.11 is a package. Both are the image's one interpreter.
OLD_PYTHON = """set -e
    mv /usr/bin/python3.11 /usr/libexec/python
    ln -s /usr/libexec/python /usr/bin/python3.9
    ln -sf python3.9 /usr/bin/python3"""
_SETTINGS = (
    "/etc/ld.so.conf /etc/ld.so.conf.d /etc/apt /etc/dpkg /etc/dnf /etc/yum.repos.d /etc/pki"
    " /etc/alternatives/cuda* /usr/share/keyrings /usr/local/cuda* /var/lib/ort-gpu"
    " /usr/lib/python3/dist-packages/dnf-plugins"
)


def agent_on(host, data=None):
    """The product's own way to send a host requests, without pyinfra and SSH."""

    class Shell:
        name, verbosity = host.name, 0

        def run(self, command, stdin=(), **_):
            done = host.spawn(command, stdin=subprocess.PIPE)
            stdout, stderr = done.communicate("".join(f"{line}\n" for line in stdin))
            return Output(done.returncode == 0, stdout.splitlines(), stderr)

    wanted = parse_settings(data or {})
    return Agent(Shell(), survey(Shell(), wanted), wanted)


def packages(host):
    """Each installed package's version."""
    listing = host.run(
        "dpkg-query -W -f '${Package} ${Version}\\n' 2>/dev/null"
        " || rpm -qa --qf '%{NAME} %{VERSION}-%{RELEASE}\\n'"
    )
    return dict(line.split() for line in listing.stdout.splitlines())


def cached(host):
    """The paths of CUDA's libraries in the loader's cache, the one that wins first."""
    return re.findall(r"^\tlib(?:cu(?!rl)|nv)\S+ .*=> (.*)", host.run("ldconfig -p").stdout, re.M)


def cuda_link(host):
    return host.run("[ ! -L /usr/local/cuda ] || readlink -m /usr/local/cuda").stdout.strip()


def state(host):
    """All outside the prefix that a deploy may change."""
    files = host.run(
        f"find {_SETTINGS} -name __pycache__ -prune -o -type l -printf '%p %l\\n'"
        " -o -type f -exec cksum {} +",
        check=False,
    )
    return packages(host), cached(host), set(files.stdout.splitlines())


def codes(result, host):
    """The codes of the errors that a run's summary gives this host."""
    found = re.findall(r"^ +\[([^]]*)\] error \[([\w-]+)\]", result.output, re.M)
    return {code for names, code in found if host.name in names.split(", ")}


def row(result, host):
    """The host's lines in a run's summary."""
    return "\n".join(line for line in summary_rows(result.stderr) if line.split()[0] == host.name)


def settings(lab: Lab, repository, *releases):
    """For a host without a GPU, whose wheels and packages all come from the lab."""
    return {
        "ort_index_url": lab.serve(lab.wheels.wheelhouse(*releases or ["1.26.0"])).index_url,
        "ort_repo_url": repository.base_url,
        "ort_repo_fingerprint": repository.fingerprint,
        "ort_require_gpu": False,
        "ort_verify": "changed",
    }


def upgrade(host, identity):
    deb = IDENTITIES[identity].kind == "deb"
    host.run("apt-get update && apt-get -y upgrade" if deb else "dnf --refresh -y upgrade")


def assert_unchanged(lab, fleet, data, commands=1):
    """Running again changes nothing, and by default costs each host only its survey."""
    states = [state(host) for host in fleet]
    counts = [host.commands() + commands for host in fleet]
    again = lab.pyinfra(fleet, DEPLOY, data=data)
    assert again.returncode == 0, again
    assert [state(host) for host in fleet] == states
    assert [host.commands() for host in fleet] == counts
