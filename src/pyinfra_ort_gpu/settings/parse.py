"""Host data to settings, with every mistake reported at once."""

import hashlib
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from ..model.findings import Finding, FindingError, error
from ..model.stack import Origin
from ..support.limits import excess
from ..support.secrets import hide, learn, redact
from . import values
from .model import HOST_SETTINGS, STACK_SETTINGS, HostSettings, Setting, StackSettings

STACK_KEYS = {f"ort_{name}": each for name, each in STACK_SETTINGS.items()}
HOST_KEYS = {f"ort_{name}": each for name, each in HOST_SETTINGS.items()}
KEYS = ("ort_stacks", *STACK_KEYS, *HOST_KEYS)
_SHAPING = ("ort_stacks", *(key for key, each in STACK_KEYS.items() if each.shapes))
_LASTING = {"ort_stacks", *STACK_KEYS} - {"ort_upgrade"}


def parse_settings(
    data: Mapping[str, object],
    options: Collection[str] = (),
    keywords: Mapping[str, object] = {},
    deploy: str = "",
) -> HostSettings:
    """Check and type the `ort_*` keys of a host's data. A value of None means the default.

    `options` are the keys that came from `--data`. `keywords` outrank the data, and are the
    keyword arguments of a call in the file `deploy`.
    """
    given = {key: value for key, value in {**data, **keywords}.items() if key.startswith("ort_")}
    learn([data, keywords])
    if excessive := [f"{key} is {past}." for key in given if (past := excess(given[key]))]:
        raise FindingError(*(error("bad-setting", m, "Give a smaller value.") for m in excessive))
    digests = sorted((key, _digest(value)) for key, value in given.items() if key in _LASTING)
    origin = Origin(
        deploy,
        tuple(pair for pair in digests if pair[0] in keywords),
        tuple(pair for pair in digests if pair[0] in {*options} & {*_SHAPING} - {*keywords}),
    )
    problems = [_unknown(key, KEYS, "") for key in given if key not in KEYS]
    shared = _read(given, STACK_KEYS, "", problems)
    host = _read(given, HOST_KEYS, "", problems)
    stacks = _stacks(given.get("ort_stacks"), shared, problems)

    if host.get("ld_so", "isolated") not in ("isolated", "strict", *stacks):
        choices = ", ".join(("isolated", "strict", *stacks))
        problems.append(_wrong("ort_ld_so", host["ld_so"], f"one of {choices}"))
    if problems:
        raise FindingError(*problems)
    return HostSettings(
        stacks=tuple(StackSettings(name, **own) for name, own in stacks.items()),
        shared=StackSettings(**shared),
        given=frozenset(digests),
        origin=origin,
        **host,
    )


def _digest(value: object) -> str:
    return hashlib.sha256(redact(repr(value)).encode()).hexdigest()[:16]


def _stacks(
    given: object, shared: dict[str, Any], problems: list[Finding]
) -> dict[str, dict[str, Any]]:
    if given is None:
        return {"default": shared}
    example = '{"web": {"ort_version": "1.26"}}'
    if not isinstance(given, Mapping) or not given:
        problems.append(_wrong("ort_stacks", given, f"names and their settings, such as {example}"))
        return {}
    stacks = {}
    for name, own in given.items():
        try:
            name = values.stack_name(name)
        except ValueError as expected:
            problems.append(_wrong("a stack's name in ort_stacks", name, str(expected)))
            continue
        where = f" of stack {name}"
        if not isinstance(own, Mapping | None):
            problems.append(_wrong(f"the settings{where}", own, f"a mapping, as in {example}"))
            continue
        own = {f"ort_{str(key).removeprefix('ort_')}": value for key, value in (own or {}).items()}
        problems += [
            _unknown(key, tuple(STACK_KEYS), where) for key in own if key not in STACK_KEYS
        ]
        inherited = {key: value for key, value in shared.items() if f"ort_{key}" not in own}
        stacks[name] = inherited | _read(own, STACK_KEYS, where, problems)
    return stacks


def _read(
    given: Mapping[str, object], readers: Mapping[str, Setting], where: str, problems: list[Finding]
) -> dict[str, Any]:
    read = {}
    for key, value in given.items():
        if key in readers and value is not None:
            try:
                read[key.removeprefix("ort_")] = readers[key].read(value)
            except ValueError as expected:
                problems.append(_wrong(key + where, value, str(expected)))
            except OSError as fault:
                expected_path = f"a path that can be read ({fault.strerror})"
                problems.append(_wrong(key + where, value, expected_path))
    return read


def _wrong(what: str, value: object, expected: str) -> Finding:
    shown = redact(hide(repr(value)))
    shown = shown if len(shown) <= 500 else f"{shown[:500]}..."
    return error("bad-setting", f"{what} is {shown}.", f"Give {expected}.")


def _unknown(key: str, known: tuple[str, ...], where: str) -> Finding:
    if key in KEYS:
        remedy = "It holds for the whole host: move it out of ort_stacks."
    elif close := get_close_matches(key, known, n=1, cutoff=0.7):
        about = {**STACK_KEYS, **HOST_KEYS}.get(close[0])
        remedy = f"Did you mean {close[0]}?" + (f" ({about.meaning}.)" if about else "")
    else:
        remedy = f"Remove it. The settings are {', '.join(known)}."
    return error("bad-setting", f"{key}{where} is not a setting.", remedy)
