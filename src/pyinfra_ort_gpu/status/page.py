"""The status as one HTML file that needs no network, and can be read without its script."""

import base64
import hashlib
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from ..fleet.summary import model_figures
from ..model.findings import causes_first
from ..model.statuses import WORST_FIRST
from ..onhost.checks.account import report_lines
from ..onhost.watch.processes import process_lines
from ..support.text import shown
from . import phrases
from .model import HEALTH, FleetStatus, HostStatus


def render_page(fleet: FleetStatus, title: str, at: datetime) -> str:
    """Return the HTML of the status page. `at` is the time of the survey."""
    style, script = _source("page.css"), _source("page.js")
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    environment = Environment(
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else shown(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.from_string(_source("page.html")).render(
        fleet=fleet,
        title=title,
        at=at.astimezone(timezone.utc),
        faults=_faults(fleet),
        sort_keys=_sort_keys,
        phrases=phrases,
        model_figures=model_figures,
        report_lines=report_lines,
        process_lines=process_lines,
        policy=policy,
        style=Markup(style),
        script=Markup(script),
    )


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _hash(source: str) -> str:
    """Return the Content-Security-Policy entry that allows this inline script or style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _faults(fleet: FleetStatus) -> list[tuple[str, str, int]]:
    """Return each code, its worst severity and how many hosts have it, root causes first."""
    hosts = Counter(code for host in fleet.hosts for code in {f.code for f in host.faults})
    worst: dict[str, str] = {}
    for finding in causes_first(f for host in fleet.hosts for f in host.faults):
        worst.setdefault(finding.code, finding.severity)
    return [(code, severity, hosts[code]) for code, severity in worst.items()]


def _sort_keys(status: HostStatus) -> dict[str, object]:
    """Return a host's sort key for each column. With several stacks, the oldest or worst counts."""
    specs = [stack.spec for stack in status.stacks if stack.spec]
    upgrades = [s.upgrade.spec for s in status.stacks if s.upgrade and s.upgrade.spec]
    verdicts = [
        (WORST_FIRST.index(s.status), s.verdict.at if s.verdict else "") for s in status.stacks
    ]
    models = [model for stack in status.stacks for model in stack.models]
    times = [model.get("gpu_ms", model.get("cpu_ms")) for model in models]
    return {
        "name": status.name,
        "health": HEALTH.index(status.status),
        "system": status.host.os if status.host else "",
        "gpu": min((gpu.name for gpu in status.gpus), default=""),
        "driver": phrases.driver(status),
        "stack": min((stack.name for stack in status.stacks), default=""),
        "ort": min((spec.wheel.build.version for spec in specs), default=""),
        "cuda": min((spec.cuda.version for spec in specs), default=""),
        "verdict": "{} {}".format(*min(verdicts)) if verdicts else "",
        "models": max((round(ms * 1000) for ms in times if ms), default=""),
        "change": max((s.last_change.at for s in status.stacks if s.last_change), default=""),
        "upgrade": min((spec.wheel.build.version for spec in upgrades), default=""),
    }
