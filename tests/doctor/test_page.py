"""docs/reference/troubleshooting.md stays in step with the findings."""

import re
from pathlib import Path

from pyinfra_ort_gpu.model.findings import CODES

PAGE = Path(__file__).parents[2] / "docs/reference/troubleshooting.md"


def test_each_code_has_one_row_with_a_meaning():
    codes = PAGE.read_text().partition("## Finding codes")[2]
    assert re.findall(r"^\| `([a-z-]+)` \| [^|]+ \|$", codes, re.M) == list(CODES)
