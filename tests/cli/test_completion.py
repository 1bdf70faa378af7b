"""Shell completion, set up as the manual says."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.manual import ROOT


def test_bash_completes_a_command():
    page = (ROOT / "docs/reference/commands.md").read_text()
    (line,) = re.findall(r"`(eval .*?bash_source.*?)`", page)
    script = f"""{line}
        COMP_WORDS=(ort-gpu hi) COMP_CWORD=1
        _ort_gpu_completion ort-gpu
        echo "${{COMPREPLY[@]}}"
    """
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=variables, text=True) == "history\n"
