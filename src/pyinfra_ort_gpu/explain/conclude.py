"""Turns the rules that match a log into findings, and drops those that are only side effects."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from ..model.findings import Finding, Severity, causes_first, has_error
from ..support.text import redact
from .complaints import DOUBTFUL, FATAL, HINT, LOGGED
from .model import Rule
from .place import CLUE_PHRASES, Place, component_at
from .rules.groups import GPU_IN_USE, KERNEL_ERRORS, ON_CUDA
from .rules.lookups import LOOKUPS
from .rules.tables import RULES
from .scan import Position, Scanner, ScanResult, SuspectLine
from .wording import fill_template

_UNKNOWN = "Run {DOCTOR}. If it finds no problem, the cause is in the program or its input."


@dataclass(frozen=True)
class _RuleMatch:
    """A rule that matches the log. `recovered` is true if the program continued after the error."""

    rule: Rule
    values: Mapping[str, str]
    recovered: bool


@cache
def _scanner() -> Scanner:
    masks = [phrase for rule in RULES if rule.masks for phrase in rule.phrases]
    phrases: list[str] = []
    for rule in RULES:
        phrases += [*rule.phrases, *rule.unless, *rule.until, *rule.spared_by]
    phrases += ON_CUDA
    for lookup in LOOKUPS:
        phrases += lookup.phrases
    return Scanner(masks, phrases, CLUE_PHRASES, component_at)


def scan_log(pieces: Iterable[str]) -> ScanResult:
    """Search a log, given as consecutive pieces of text, for the phrases of every rule."""
    return _scanner().scan(pieces)


def conclude(scan: ScanResult, place: Place) -> tuple[Finding, ...]:
    """Return the findings of the rules that match a scanned log, the root cause first."""
    matches = list(_matching_rules(scan))
    causes = [each for each in matches if not any(_explains(other, each) for other in matches)]
    findings = causes_first(_finding(each, place) for each in causes)
    # Errors that one command fixes, such as five missing libraries of one CUDA, make one finding.
    joined: dict[tuple[str, ...], Finding] = {}
    for finding in findings:
        key = (finding.code, finding.severity, finding.remedy)
        if finding.severity != "error" and (finding.code, "error", finding.remedy) in joined:
            continue
        if key in joined:
            finding = replace(finding, message=f"{joined[key].message}\n{finding.message}")
        joined[key] = finding
    return tuple(f for f in joined.values() if f.severity != "info" or not has_error(findings))


def with_unknown(
    findings: tuple[Finding, ...], scan: ScanResult, place: Place
) -> tuple[Finding, ...]:
    """Add to `findings` if they name no cause although some line of the log looks like an error.

    The addition is a guess from the words of such a line, or else `unknown-error`, which quotes it.
    """
    names_a_cause = has_error([each for each in findings if each.code != "cpu-fallback"])
    if names_a_cause or not scan.suspect_lines:
        return findings
    guess = _guess(scan, place)
    if guess:
        findings += (guess,)
        if guess.severity == "error":
            return causes_first(findings)
    worst = scan.suspect_lines[0]
    severity = _severity(worst, scan)
    has_warning = any(finding.severity != "info" for finding in findings)
    if worst.weight > HINT and (severity == "error" or not has_warning):
        what = "what may be an error, and" if worst.weight == DOUBTFUL else "an error that"
        message = f"The log holds {what} is not recognised:\n{_quoted(worst)}"
        remedy = fill_template(_UNKNOWN, {}, place)
        findings += (Finding("unknown-error", severity, message, remedy),)
    return causes_first(findings)


def _guess(scan: ScanResult, place: Place) -> Finding | None:
    """Return the finding of the rule whose `about` patterns best match a suspect line, if any."""
    used_gpu = scan.last(ON_CUDA)
    guesses = [
        (rule, line)
        for line in scan.suspect_lines
        for rule in RULES
        if rule.about and all(re.search(part, line.text, re.I) for part in rule.about)
        if line.weight > HINT or (len(rule.about) > 1 and not used_gpu)
    ]
    if not guesses:
        return None

    def strength(guess: tuple[Rule, SuspectLine]) -> tuple[bool, int]:
        rule, line = guess
        return _severity(line, scan) == "error", len(rule.about)

    rule, line = max(guesses, key=strength)
    finding = _finding(_RuleMatch(rule, line.values, recovered=False), place)
    message = f"{finding.message} That is a guess from this line:\n{_quoted(line)}"
    return replace(finding, message=message, severity=_severity(line, scan))


def _severity(line: SuspectLine, scan: ScanResult) -> Severity:
    """Rate a suspect line. It is only a warning if it is doubtful, or the program survived it."""
    used_gpu = scan.last(ON_CUDA)
    recovered = used_gpu and (used_gpu > line.position or line.weight < FATAL)
    return "warning" if recovered or line.weight < LOGGED else "error"


def _quoted(line: SuspectLine) -> str:
    return redact(line.text)[:400]


def _matching_rules(scan: ScanResult) -> Iterator[_RuleMatch]:
    """Yield each rule whose phrases are in the log, unless other phrases there rule it out."""
    used_gpu = scan.last(GPU_IN_USE)
    for rule, values, position in _candidates(scan):
        retried = scan.last(rule.until)
        if scan.last(rule.unless) or (retried and retried >= position):
            continue
        # A session that opens on the GPU does not show that its kernels run.
        worked_later = bool(used_gpu and used_gpu > position) and rule.code not in KERNEL_ERRORS
        only_warned = rule.optional and "logged_as_error" not in values
        did_without = bool(scan.last(rule.spared_by))
        yield _RuleMatch(rule, values, recovered=worked_later or only_warned or did_without)


def _candidates(scan: ScanResult) -> Iterator[tuple[Rule, Mapping[str, str], Position]]:
    """Yield each rule with a phrase in the log, its slots' values, and where it last matched."""
    for rule in RULES:
        position = scan.last(rule.phrases)
        if position:
            found = [scan.seen[phrase] for phrase in rule.phrases if phrase in scan.seen]
            yield rule, ChainMap(*(matches.values[0] for matches in found)), position
    for lookup in LOOKUPS:
        found = [scan.seen[phrase] for phrase in lookup.phrases if phrase in scan.seen]
        for matches in found:
            for values in map(dict, matches.values):  # copied, since `choose` adds to them
                chosen = lookup.choose(values)
                if chosen:
                    yield chosen, values, matches.last


def _explains(cause: _RuleMatch, effect: _RuleMatch) -> bool:
    """Return whether `effect` is only a consequence of `cause`, and so need not be reported."""
    rule = cause.rule
    if rule == effect.rule or rule.severity != "error" or rule.summary:
        return False
    if cause.recovered and not effect.recovered:
        return False
    return rule.code in effect.rule.effect_of and (effect.rule.summary or not rule.weak)


def _finding(match: _RuleMatch, place: Place) -> Finding:
    rule = match.rule
    message = redact(fill_template(rule.message, match.values, place))
    remedy = redact(fill_template(rule.remedy, match.values, place))
    if match.recovered and rule.severity == "error":
        message += " The program continued after this error."
        return Finding(rule.code, "warning", message, remedy, rule.kind)
    return Finding(rule.code, rule.severity, message, remedy, rule.kind)
