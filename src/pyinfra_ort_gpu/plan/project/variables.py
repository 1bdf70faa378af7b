"""Fills in `${VARIABLE}` from the controller's environment."""

import os
import re

from ...support.secrets import learn, learn_expanded_variables

VARIABLE = re.compile(r"\$\{(\w+)\}")


def expanded(text: str) -> str:
    """Fill in the variables, and have the run keep secret what they add to a URL.

    A variable that is not set stays as it is, and so does an empty one in a URL.
    """
    return re.sub(r"\S+", lambda word: _expanded_word(word[0]), text) if "${" in text else text


def learn_variables(text: str) -> None:
    """Keep secret what the variables in a file's URLs stand for. uv fills in some itself."""
    for word in re.findall(r"""[^\s"']+""", text) if "${" in text else ():
        _expanded_word(word)


def _expanded_word(word: str) -> str:
    """Fill in the variables of one word, and register its secrets if it is a URL."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1])
        return match[0] if found is None or (not found and "://" in word) else found

    result = VARIABLE.sub(value, word)
    if result != word and "://" in result:
        learn(result)
        learn_expanded_variables(
            word, result, [os.environ.get(name, "") for name in VARIABLE.findall(word)]
        )
    return result
