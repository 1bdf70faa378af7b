"""Reads the tables of rules. Their keys are the fields of `Rule`, and two more for CUDA's errors.

`names` are an error's names without "cudaError". `descriptions` are so common that they count only
after CUDA's name. A word in capitals stands for that text, or that group of codes, of `common`.
"""

import re
from pathlib import Path
from typing import Any

from ...catalog.tables import parse_toml
from ..model import Rule
from . import common

_TABLES = ("driver", "cuda", "cudnn", "loader", "ort", "packages", "installers", "builds")
_LEADS = ("CUDA error:", "CUDA failure:", "CUDA runtime error:", "Cuda Runtime (")


def _rule(row: dict[str, Any]) -> Rule:
    names, descriptions = row.pop("names", ()), row.pop("descriptions", ())
    row["phrases"] = [
        *(f"cudaError{name}" for name in names),
        *("CUDA_ERROR" + re.sub("([A-Z][a-z]+|ECC)", r"_\1", name) for name in names),
        *(f"{lead} {description}" for description in descriptions for lead in _LEADS),
        *row.get("phrases", ()),
    ]
    row["effect_of"] = [c for n in row.get("effect_of", ()) for c in vars(common).get(n, [n])]
    for key in ("message", "remedy"):
        row[key] = re.sub(
            r"\{([A-Z_]+)\}", lambda word: vars(common).get(word[1], word[0]), row[key]
        )
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in row.items()}
    return Rule(**fields)


RULES = tuple(
    _rule(row)
    for table in _TABLES
    for row in parse_toml(Path(__file__).with_name(f"{table}.toml").read_text("utf-8"))["rule"]
)


def named(name: str) -> Rule:
    return next(rule for rule in RULES if rule.name == name)
