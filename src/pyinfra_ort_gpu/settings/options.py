"""Reads a `KEY=VALUE` that was typed on a command line."""

import json
from contextlib import suppress


def read_option(key: str, text: str) -> object:
    """Read the value as pyinfra does, except that a number in one of our settings keeps its digits.

    >>> read_option("ort_cudnn", "9.30"), read_option("ort_gpus", "[0, 1]")
    ('9.30', [0, 1])
    >>> read_option("ssh_connect_retry_min_delay", "0.50")
    0.5

    Raises RecursionError for JSON that is nested too deeply.
    """
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    is_ours = key.startswith("ort_")
    with suppress(ValueError):
        number = int(text)
        return text if is_ours and str(number) != text else number
    try:
        return json.loads(text, parse_float=str if is_ours else float)
    except ValueError:
        return text
