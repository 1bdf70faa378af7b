"""Turns pyinfra's host data into settings, and reports every mistake at once."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..local.folder import project_folder
from ..local.project import LocalProject
from ..model.findings import Finding, FindingError, error
from ..model.stack import Origin
from ..support.limits import excess
from ..support.secrets import hide, learn, redact
from . import values
from .folder import fleet_folder
from .model import (
    HOST_SETTINGS,
    STACK_SETTINGS,
    HostSettings,
    Setting,
    SettingSources,
    StackSettings,
)
from .models import locate
from .project import ProjectData, host_wide_errors, local_data, read_project_data, written_name

STACK_KEYS = {f"ort_{name}": each for name, each in STACK_SETTINGS.items()}
HOST_KEYS = {f"ort_{name}": each for name, each in HOST_SETTINGS.items()}
KEYS = ("ort_stacks", *STACK_KEYS, *HOST_KEYS)
_LASTING = {"ort_stacks", *(key for key, each in (STACK_KEYS | HOST_KEYS).items() if each.lasting)}


def parse_settings(
    data: Mapping[str, object],
    options: Mapping[str, object] = {},
    keywords: Mapping[str, object] = {},
    *,
    deploy: str = "",
    inventory: str | None = None,
    group_data: Collection[str] | None = None,
    project: LocalProject | None = None,
) -> HostSettings:
    """Check and type a host's `ort_*` settings. A value of None means the default.

    `data` comes from the inventory, which the command line names as `inventory`. `options` were
    typed on the command line, and outrank it. `keywords` were passed in the file `deploy`, and
    outrank both. `group_data` lists the keys of `data` that came from `--group-data`, if the run
    has that option. All of them outrank a project's `[tool.ort-gpu]`. With a `project`, the run is
    for that project's stack on this machine.

    Relative paths start from the fleet's folder, and those in `options` from the working folder.
    """
    learn([data, options, keywords])
    options = {key: value for key, value in options.items() if key not in keywords}
    given = {**data, **options, **keywords}
    given = {key: value for key, value in given.items() if key.startswith("ort_")}
    _check_limits(given)
    folder = project.folder if project else fleet_folder(inventory)
    starts = {key: Path.cwd() if key in options else folder for key in KEYS}
    problems = [_unknown(key, KEYS, "") for key in given if key not in KEYS]
    shared = _read(given, STACK_KEYS, starts, "", problems)
    host = _read(given, HOST_KEYS, starts, "", problems)
    stacks = _stacks(given.get("ort_stacks"), shared, starts["ort_stacks"], problems)

    if project:
        own_data = local_data(project)
        if given.get("ort_stacks") is not None:
            problems.append(_invalid("ort_stacks", given["ort_stacks"], "it with an INVENTORY"))
        shared |= _read_project(own_data, STACK_KEYS, given, problems) | {"is_local": True}
        host |= _read_project(own_data, HOST_KEYS, given, problems)
        stacks = {project.stack: dict(shared)}
        data = {**own_data.values, **data}
    else:
        data = {**_add_projects(stacks, given, problems), **data}
    for own in stacks.values():
        _locate_models(own, problems)
    _locate_models(shared, [])  # only a stack that the settings do not name gets these
    if host.get("ld_so", "isolated") not in ("isolated", "strict", *stacks):
        choices = ", ".join(("isolated", "strict", *stacks))
        problems.append(_invalid("ort_ld_so", host["ld_so"], f"one of {choices}"))
    if problems:
        raise FindingError(*problems)
    sources = SettingSources(
        inventory=frozenset(_digests(data).items()),
        explicit=frozenset({*options, *keywords}),
        per_stack=_keys_per_stack(given.get("ort_stacks")),
        group_data=group_data is not None,
        bare_hosts=inventory is not None and not os.path.isfile(inventory),
    )
    return HostSettings(
        stacks=tuple(StackSettings(name, **own) for name, own in stacks.items()),
        shared=StackSettings(**shared),
        sources=sources,
        origin=_origin(data, options, keywords, deploy, group_data or ()),
        folder=folder,
        inventory=inventory,
        **host,
    )


def _add_projects(
    stacks: dict[str, dict[str, Any]], given: Mapping[str, Any], problems: list[Finding]
) -> dict[str, object]:
    """Give each stack of a fleet the settings of its project, and return those as host data."""
    in_projects: dict[str, object] = {}
    if problems:  # ort_stacks may be among them
        return in_projects
    per_stack = _keys_per_stack(given.get("ort_stacks"))
    for name, own in stacks.items():
        named = own.get("requirements", ())
        folder = project_folder(named, own.get("requirements_folder"))
        if not folder:
            continue
        data = read_project_data(Path(os.path.abspath(folder)))
        overruled = {*given, *(key for stack, key in per_stack if stack == name)}
        if isinstance(named, Path):  # it names the project, which may say where its own are
            overruled.discard("ort_requirements")
        found = host_wide_errors(data, overruled)
        own |= _read_project(data, STACK_KEYS, overruled, found)
        problems += [problem for problem in found if problem not in problems]
        in_projects |= data.values
    return in_projects


def _read_project(
    data: ProjectData,
    readers: Mapping[str, Setting],
    overruled: Collection[str],
    problems: list[Finding],
) -> dict[str, Any]:
    """Read those of a project's settings that `readers` knows, and that are not `overruled`."""
    learn(data.values)
    given = {key: value for key, value in data.values.items() if key not in overruled}
    _check_limits(given)
    starts = dict.fromkeys(given, data.folder)
    return _read(given, readers, starts, data.where, problems, spell=written_name)


def _check_limits(given: Mapping[str, object]) -> None:
    """Raise FindingError for values that are too large or too deeply nested to be read."""
    problems = []
    for key, value in given.items():
        exceeded = excess(value)
        if exceeded:
            problems.append(error("bad-setting", f"{key} is {exceeded}.", "Give a smaller value."))
    if problems:
        raise FindingError(*problems)


def _origin(
    data: Mapping[str, object],
    options: Mapping[str, object],
    keywords: Mapping[str, object],
    deploy: str,
    group_data: Collection[str],
) -> Origin:
    """List the settings that came from keywords, `--data` or `--group-data`, with digests."""
    inventory = _digests({key: value for key, value in data.items() if key not in group_data})

    def beyond_inventory(source: Mapping[str, object]) -> tuple[tuple[str, str], ...]:
        return tuple(sorted(_digests(source).items() - inventory.items()))

    further = {key: data[key] for key in group_data if key not in options and key not in keywords}
    keys = sorted(dict(beyond_inventory({**options, **keywords})))
    return Origin(
        deploy,
        keywords=beyond_inventory(keywords),
        options=beyond_inventory(options),
        group_data=beyond_inventory(further),
        overruled=tuple((key, inventory.get(key, "")) for key in keys),
    )


def _digests(given: Mapping[str, object]) -> dict[str, str]:
    """Digest the value of each lasting setting, without any password in it. Hosts store these."""
    return {
        key: hashlib.sha256(redact(repr(value)).encode()).hexdigest()[:16]
        for key, value in given.items()
        if key in _LASTING and value is not None
    }


def _keys_per_stack(stacks: Any) -> frozenset[tuple[str, str]]:
    """List the stack and the key of each setting within a valid `ort_stacks`."""
    named = (stacks or {}).items()
    return frozenset((str(name), _full_key(key)) for name, own in named for key in own or ())


def _full_key(key: object) -> str:
    """Within `ort_stacks`, "version" stands for "ort_version"."""
    return f"ort_{str(key).removeprefix('ort_')}"


def _stacks(
    given: object, shared: dict[str, Any], start: Path, problems: list[Finding]
) -> dict[str, dict[str, Any]]:
    """Read `ort_stacks` into each stack's settings, and append any mistakes to `problems`."""
    if given is None:
        return {"default": dict(shared)}
    example = '{"web": {"ort_version": "1.26"}}'
    if not isinstance(given, Mapping) or not given:
        problems.append(
            _invalid("ort_stacks", given, f"names and their settings, such as {example}")
        )
        return {}
    stacks = {}
    for name, own in given.items():
        try:
            name = values.stack_name(name)
        except ValueError as expected:
            problems.append(_invalid("a stack's name in ort_stacks", name, str(expected)))
            continue
        where = f" of stack {name}"
        if not isinstance(own, Mapping | None):
            problems.append(_invalid(f"the settings{where}", own, f"a mapping, as in {example}"))
            continue
        own = {_full_key(key): value for key, value in (own or {}).items()}
        problems += [
            _unknown(key, tuple(STACK_KEYS), where) for key in own if key not in STACK_KEYS
        ]
        inherited = {key: value for key, value in shared.items() if f"ort_{key}" not in own}
        starts = dict.fromkeys(own, start)
        stacks[name] = inherited | _read(own, STACK_KEYS, starts, where, problems)
    return stacks


def _read(
    given: Mapping[str, object],
    readers: Mapping[str, Setting],
    starts: Mapping[str, Path],
    where: str,
    problems: list[Finding],
    spell: Callable[[str], str] = str,
) -> dict[str, Any]:
    """Read the settings that `readers` knows, and append any mistakes to `problems`.

    `starts` gives the folder from which each setting's relative paths start. `where` follows the
    setting's name in messages, as in " of stack web". `spell` gives that name for a key.
    """
    read = {}
    for key, value in given.items():
        if key in readers and value is not None:
            arguments = (value, starts[key]) if readers[key].has_paths else (value,)
            try:
                read[key.removeprefix("ort_")] = readers[key].read(*arguments)
            except ValueError as expected:
                problems.append(_invalid(spell(key) + where, value, str(expected)))
            except OSError as problem:
                expected_path = f"a path that can be read ({problem.strerror})"
                problems.append(_invalid(spell(key) + where, value, expected_path))
    if read.get("requirements"):
        read["requirements_folder"] = starts["ort_requirements"]
    return read


def _locate_models(read: dict[str, Any], problems: list[Finding]) -> None:
    """Find each of a stack's models, which may be among its `ort_files`."""
    found = []
    for model in read.pop("model", ()):
        try:
            found.append(locate(model, read.get("files", ())))
        except (ValueError, OSError) as expected:
            if isinstance(expected, OSError):
                expected = ValueError(f"a path that can be read ({expected.strerror})")
            problem = _invalid("ort_model", model.written, str(expected))
            problems += [] if problem in problems else [problem]
    if found:
        read["model"] = tuple(found)


def _invalid(what: str, value: object, expected: str) -> Finding:
    """Make the error for a wrong value. It shows the value without its secrets."""
    shown = redact(hide(repr(value)))
    shown = shown if len(shown) <= 500 else f"{shown[:500]}..."
    return error("bad-setting", f"{what} is {shown}.", f"Give {expected}.")


def _unknown(key: str, known: tuple[str, ...], where: str) -> Finding:
    """Make the error for an unknown key, with the closest known one as a suggestion."""
    close = get_close_matches(key, known, n=1, cutoff=0.7)
    if key in KEYS:
        remedy = "It applies to the whole host, so move it out of ort_stacks."
    elif close:
        about = {**STACK_KEYS, **HOST_KEYS}.get(close[0])
        remedy = f"Did you mean {close[0]}?" + (f" ({about.meaning}.)" if about else "")
    else:
        remedy = f"Remove it. The settings are {', '.join(known)}."
    return error("bad-setting", f"{key}{where} is not a setting.", remedy)
