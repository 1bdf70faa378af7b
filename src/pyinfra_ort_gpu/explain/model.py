"""The types of the rules in rules/*.toml and rules/lookups.py."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..model.findings import Kind, Severity

# A text, or several keyed by a tag of rules/clues.toml. The first whose tag fits the log is used,
# and the tag "any" fits every log.
Text = str | Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One kind of failure. `wording.py` says how its message and its remedy are filled in."""

    code: str
    phrases: tuple[str, ...] = ()
    # Regular expressions for guessing this rule from an error line that matches no phrase. All of
    # them must match the line, in any order. Of several such rules, the one with the most wins.
    about: tuple[str, ...] = ()
    message: Text
    remedy: Text
    severity: Severity = "error"
    kind: Kind = ""
    # What a `Lookup` chooses it by: CUDA's error numbers, the kernel's Xids, or a pattern for the
    # names of missing libraries.
    numbers: tuple[int, ...] = ()
    xids: tuple[int, ...] = ()
    libraries: str = ""
    # True hides the matched text from other rules, whose phrases it contains in a different sense.
    masks: bool = False
    # True if programs can do without what failed. It is then an error only if logged as one.
    optional: bool = False
    # Phrases that show that the rule does not apply to this log.
    unless: tuple[str, ...] = ()
    # Phrases that cancel the rule if they come after its last match, as a successful retry does.
    until: tuple[str, ...] = ()
    # Phrases that show that the program did without what failed, which makes this a warning.
    spared_by: tuple[str, ...] = ()
    # Codes of failures that also produce this one's text. Where one is found, this is dropped.
    effect_of: tuple[str, ...] = ()
    # True if the text names no sure cause. Such a rule drops only rules marked `summary`.
    weak: bool = False
    # True if the text only says that something failed. Such a rule never drops another.
    summary: bool = False


@dataclass(frozen=True)
class Lookup:
    """Phrases whose rule depends on a slot's value, such as an error number or a library's name.

    `choose` returns the rule for the slots' values, and may add values for its wording.
    """

    phrases: tuple[str, ...]
    choose: Callable[[dict[str, str]], Rule | None]
