"""Builds the survey's script for a host, and turns its output into a `Host`."""

import base64
import re
import secrets
import shlex
from functools import cache
from pathlib import Path

from ..model.findings import FindingError, error
from ..model.host import Host
from ..onhost.checks.sections import WATCHED, Sections, digest
from ..settings import HostSettings
from . import gpus, libraries, prefix, system

MARK = f"@@{secrets.token_hex(8)}"


@cache
def _source() -> str:
    return Path(__file__).with_name("survey.sh").read_text("utf-8")


def survey_script(settings: HostSettings, lister: str = "", modules: str = "") -> str:
    """Return the shell script that surveys a host, with its variables set from the settings.

    With the Python program `lister` and its input `modules`, it lists the stacks' processes too.
    """
    stacks = (*settings.stacks, *settings.chosen)
    inputs = {
        "MARK": [MARK],
        "PREFIX": [settings.prefix or ""],
        "TIMEOUT": [str(max(1, settings.response_timeout // 3))],
        "PYTHONS": sorted({stack.python for stack in stacks if isinstance(stack.python, str)}),
        "HOMES": sorted({stack.cuda_home for stack in stacks if stack.cuda_home}),
        "WATCHED": [WATCHED],
        "BUILDING": ["yes" for stack in stacks if stack.build],
        "HISTORY": ["yes"] if settings.history else [],
        "ALL": ["yes"] if settings.rollback_to else [],
        "LISTER": [lister],
        "MODULES": [modules],
    }
    lines = [f"{name}={shlex.quote(chr(10).join(value))}\n" for name, value in inputs.items()]
    return "".join(lines) + _source()


def read_survey(name: str, output: list[str]) -> Host:
    """Parse the lines that the script printed on the host `name`.

    Raises FindingError if the output is incomplete, so that it is never taken for an empty host.
    """
    sections = Sections(_decoded(output), MARK)
    if "end" not in sections:
        raise FindingError(
            error(
                "unreachable",
                "The survey of the host stopped before its end.",
                "Check that the host is up, runs Linux and has coreutils, then run again.",
            )
        )
    *_, kernel, arch = ["", "", *sections.text("uname").split()]
    user, groups = system.parse_id(sections.text("id"))
    jetson = system.parse_jetson(sections)
    driver, served, on_bus = gpus.read_gpus(sections, jetson)
    return Host(
        name=name,
        os=system.parse_os_release(sections.text("os-release")),
        arch=arch,
        glibc=system.parse_glibc(sections.text("libc")),
        glibcxx=libraries.read_glibcxx(sections),
        prefix=prefix.read_prefix(sections),
        root=sections.lines("id")[:1] == ["0"],
        user=user,
        groups=groups,
        kernel=kernel,
        container=system.in_container(sections),
        wsl="microsoft" in kernel.lower(),
        systemd="systemd" in sections,
        jetson=jetson,
        tegra="tegra-devices" in sections,
        closed_devices=system.closed_devices(sections.text("tegra-devices"), user, groups),
        system_numpy_1=system.has_numpy_1(sections),
        pythons=system.read_pythons(sections),
        minimal_pythons=tuple(path for path, _ in sections.each("minimal-python")),
        unsafe_pythons=tuple(path for path, _ in sections.each("unsafe-python")),
        driver=driver,
        gpus=served,
        pci_gpus=on_bus,
        nvswitch=gpus.has_nvswitch(sections.lines("pci")),
        toolkits=libraries.read_toolkits(sections),
        cudnns=libraries.read_cudnns(sections),
        tensorrts=libraries.read_tensorrts(sections),
        loader=libraries.read_loader(sections),
        build_tools=frozenset(sections.lines("build-tools")),
        fapolicyd=sections.text("fapolicyd") if "fapolicyd" in sections else None,
        system_record=sections.text("system-record"),
        circumstances=sections.machine(),
        login=digest(sections.text("id"), sections.text("environment")),
    )


def _decoded(output: list[str]) -> str:
    """Pick the survey's output from among whatever login scripts print, and decode it."""
    # It starts with the random mark, and goes on in lines of 76 characters up to a shorter one.
    start = base64.b64encode(f"\n{MARK}".encode()[:18]).decode()
    lines = rf"(?={re.escape(start)})(?:[A-Za-z0-9+/]{{76}}\r*\n)*[A-Za-z0-9+/]*"
    found = re.search(lines, "\n".join(output))
    encoded = "".join(found[0].split()) if found else ""
    return base64.b64decode(encoded + "A" * (-len(encoded) % 4)).decode("utf-8", "replace")
