"""Spares the controller gigabytes of torch that a source package asks for and never imports.

Packages such as basicsr list torch among their build requirements, for an extension that is off by
default. uv would install it with all of CUDA just to read their metadata. So uv first gets an empty
torch that stops any build which imports it, and only such a build is repeated with the real one.
"""

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...model.findings import Finding, FindingError
from .indexes import Indexes
from .uv import run_uv

_VERSION = "2.99"
# It does not raise: a setup.py might catch that, and leave out its extensions without a word.
_MODULE = 'import os\nos.write(2, b"This build needs torch.\\n")\nos._exit(1)\n'


def run_uv_avoiding_torch(
    arguments: Sequence[str],
    failure: Finding,
    cwd: Path,
    indexes: Indexes,
    variables: Mapping[str, str] = {},
    tools: Sequence[str] = (),
) -> None:
    """Run a command of uv that may build source packages, in the scratch folder `cwd`.

    `tools` are constraints on what the builds require.
    """
    own = os.environ.get("UV_BUILD_CONSTRAINT", "")
    if tools:
        (cwd / "tools.txt").write_text("\n".join(tools), "utf-8")
        own = f"{own} tools.txt".strip()
        variables = {**variables, "UV_BUILD_CONSTRAINT": own}
    constraints = cwd / "placeholder.txt"
    constraints.write_text(f"torch @ {_write_wheel(cwd).as_uri()}\n", "utf-8")
    files = f"{own} {constraints.name}".strip()
    try:
        run_uv(arguments, failure, cwd, indexes, {**variables, "UV_BUILD_CONSTRAINT": files})
    except FindingError as refusal:
        said = refusal.findings[0].message
        if "torch" not in said or not re.search(r"\bbuild\b", said):
            raise
        run_uv(arguments, failure, cwd, indexes, variables)


def _write_wheel(folder: Path) -> Path:
    path = folder / f"torch-{_VERSION}-py3-none-any.whl"
    info = f"torch-{_VERSION}.dist-info"
    files = {
        "torch/__init__.py": _MODULE,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {_VERSION}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path
