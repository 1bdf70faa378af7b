"""Writes the requests that `onhost/system/` serves."""

from ..catalog.jetpack import jetpack_source
from ..catalog.platforms import driver_packages
from ..catalog.tables import table
from ..onhost.system import protocol
from ..plan.choose.model import platform_of
from ..remote.agent import Agent
from ..support.text import split_login
from .model import DriverPlan


def system_request(agent: Agent) -> protocol.SystemRequest:
    """Write the part that every request has: the package manager and its repository."""
    platform = platform_of(agent.host)
    return {
        **agent.site,
        "manager": platform.manager if platform else "apt" if agent.host.jetson else "",
        "source": _source(agent),
        "driver_packages": driver_packages(),
        "branch": None,
        "module": "",
    }


def driver_request(agent: Agent, driver: DriverPlan) -> protocol.DriverRequest:
    """Write the request that has a host install, or load, the planned driver."""
    return {
        **system_request(agent),
        "branch": driver.branch,
        "module": driver.module,
        "kernel": agent.host.kernel,
        "plan": driver,
        "oldest_branches": {
            major: int(oldest.partition(".")[0])
            for major, oldest in table("cuda")["driver"].items()
        },
    }


def _source(agent: Agent) -> protocol.RepositoryRequest | None:
    """Describe NVIDIA's repository for this host, or its mirror. None if NVIDIA has none."""
    host = agent.host
    mirror, login = split_login(agent.settings.repo_url or "")
    platform = platform_of(host)
    if host.jetson:
        source = jetpack_source(host.jetson.l4t, mirror)
    elif platform and platform.repository:
        source = platform.repository.source(mirror)
    else:
        return None
    return {
        "url": source.url,
        "suite": source.suite,
        "key_url": source.key_url,
        "fingerprint": agent.settings.repo_fingerprint or source.fingerprint,
        "suffix": "" if mirror else source.suffix,
        "login": login,
        "jetson": bool(host.jetson),
    }
