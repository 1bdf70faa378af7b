"""Reads the tables of rules. Their keys are the fields of `Rule`, and two more for CUDA's errors.

`names` are an error's names without "cudaError". `descriptions` are so common that they count only
after CUDA's name. They and the `numbers` also make a second rule, which is used only for guesses.
In a list, the name of one of `groups` stands for its members.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...catalog.tables import parse_toml
from ..model import Rule
from ..phrases import spellings
from . import groups

_TABLES = (
    "harmless driver containers cuda cudnn loader libraries ort bindings models tensorrt "
    "neighbours packages installers builds"
)
_LEAD = "(CUDA error:|CUDA failure:|CUDA runtime error:|CUDA failed with error)"
_CUDA_CALL = r"\bcu(da|init|ctx|device|module|launch|mem)"
_NUMBER_LEAD = r"(error|err|code|status|result|returned|failed|failure|cuda|with)[ :=(#]{1,4}"


def load(name: str) -> dict[str, Any]:
    """Parse the TOML file of this name in this folder."""
    return parse_toml(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))


def phrases_of(entries: Iterable[str]) -> tuple[str, ...]:
    """Expand a table's list: a group's name to its members, and "(this|that)" to both phrases."""
    phrases: list[str] = []
    for entry in entries:
        phrases += vars(groups).get(entry) or spellings(entry)
    return tuple(phrases)


def _rules(row: dict[str, Any]) -> Iterator[Rule]:
    """Yield the rule of one table row, and the rule that guesses it from its error numbers."""
    names = row.pop("names", ())
    descriptions = row.pop("descriptions", ())
    row["phrases"] = [
        *(f"cudaError{name}" for name in names),
        *("CUDA_ERROR" + re.sub("([A-Z][a-z]+|ECC)", r"_\1", name) for name in names),
        *(f"{_LEAD} {description}" for description in descriptions),
        *(f"Cuda Runtime ({description}" for description in descriptions),
        *row.get("phrases", ()),
    ]
    for key in row.keys() & {"phrases", "unless", "until", "spared_by", "effect_of"}:
        row[key] = phrases_of(row[key])
    row["about"] = [vars(groups).get(part, [part])[0] for part in row.get("about", ())]
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in row.items()}
    rule = Rule(**fields)
    yield rule
    # Lower numbers have too many other meanings.
    numbers = [rf"{_NUMBER_LEAD}{n}\b(?![.%]\S)" for n in rule.numbers if n > 30]
    if numbers:
        about = (_CUDA_CALL, "|".join([*numbers, *descriptions]))
        yield replace(rule, phrases=(), numbers=(), about=about)


RULES = tuple(r for table in _TABLES.split() for row in load(table)["rule"] for r in _rules(row))
