"""What a rule is, and how the rules that a log meets become its findings."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..model.findings import Finding, Kind, Severity, causes_first
from ..support.text import redact
from .scan import Sighting

_FIELD = re.compile(r"\{([a-z]+)(?:\|([^}]*))?\}")


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One kind of failure.

    In `message` and `remedy`, "{host|a server}" is that slot's value, or the words after the bar
    where the phrase that was seen has no such slot.
    """

    code: str
    phrases: tuple[str, ...] = ()
    message: str
    remedy: str
    severity: Severity = "error"
    kind: Kind = ""
    name: str = ""  # for a rule that a `Lookup` chooses too
    numbers: tuple[int, ...] = ()  # of the CUDA errors that it covers
    # Phrases that show that the rule does not apply to this log.
    unless: tuple[str, ...] = ()
    # The same, where they come after its last sighting: a retry that worked.
    until: tuple[str, ...] = ()
    # Codes of failures that also produce this one's text. Where one is found, this is dropped.
    effect_of: tuple[str, ...] = ()
    # Text that names no cause, or one that may be beside the point, never drops another rule.
    weak: bool = False
    # A line that only reports that something failed is dropped even by a weak rule.
    summary: bool = False


@dataclass(frozen=True)
class Lookup:
    """Phrases whose meaning lies in a slot's value: an error number, a library's name."""

    phrases: tuple[str, ...]
    choose: Callable[[Mapping[str, str]], Rule | None]


def conclude(
    rules: Sequence[Rule], lookups: Sequence[Lookup], seen: Mapping[str, Sighting]
) -> tuple[Finding, ...]:
    met = [*_met(rules, seen), *_looked_up(lookups, seen)]
    return causes_first(
        Finding(rule.code, rule.severity, redact(rule.message), redact(rule.remedy), rule.kind)
        for rule in met
        if not any(_explains(cause, rule) for cause in met)
    )


def _explains(cause: Rule, effect: Rule) -> bool:
    if cause == effect or cause.severity != "error" or cause.summary:
        return False
    return cause.code in effect.effect_of and (effect.summary or not cause.weak)


def _met(rules: Sequence[Rule], seen: Mapping[str, Sighting]) -> Iterator[Rule]:
    """Yield each rule that applies, filled with the first value that the log gave for each slot."""
    for rule in rules:
        sightings = [seen[phrase] for phrase in rule.phrases if phrase in seen]
        if not sightings or any(phrase in seen for phrase in rule.unless):
            continue
        last = max(sighting.last for sighting in sightings)
        if not any(phrase in seen and seen[phrase].last >= last for phrase in rule.until):
            yield _fill(rule, ChainMap(*(sighting.values[0] for sighting in sightings)))


def _looked_up(lookups: Sequence[Lookup], seen: Mapping[str, Sighting]) -> Iterator[Rule]:
    for lookup in lookups:
        for phrase in lookup.phrases:
            for values in seen.get(phrase, Sighting()).values:
                if rule := lookup.choose(values):
                    yield _fill(rule, values)


def _fill(rule: Rule, values: Mapping[str, str]) -> Rule:
    def value(field: re.Match[str]) -> str:
        return values[field[1]] if field[2] is None else values.get(field[1], field[2])

    return replace(
        rule, message=_FIELD.sub(value, rule.message), remedy=_FIELD.sub(value, rule.remedy)
    )
