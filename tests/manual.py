"""The examples in the README and the docs.

A test takes an example by its name, which an HTML comment gives on the line above the code block:

    <!-- example: quick-start -->
"""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def example(name):
    """Return the text of the code block that has this name, on whichever page it is."""
    comment = f"<!-- example: {name} -->"
    pattern = rf"^{re.escape(comment)}\n+```\w*\n(.*?)^```"
    found = [text for page in PAGES for text in re.findall(pattern, page.read_text(), re.M | re.S)]
    if len(found) != 1:
        raise LookupError(
            f"Exactly one code block in README.md and docs/ must have the line {comment} "
            f"above it, but {len(found)} do."
        )
    return found[0]


def blocks(page, language):
    """Return all of a page's code blocks in one language, for a test that checks each of them."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
