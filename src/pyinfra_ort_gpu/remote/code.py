"""The code that hosts run: which modules each task needs, and which of them a verdict depends on.

Modules are named from the package's root, as in "onhost.stack.hook". What a module needs is read
from its text. It needs:

- each module that it imports, anywhere but under `if TYPE_CHECKING`;
- the module of each `Task` that it names, since it may run that in a child process;
- each module or resource whose full name is one of its strings, as in `channel.source("survey")`.
"""

import ast
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from ..model.findings import FindingError
from ..onhost.agent import packing
from ..onhost.agent.protocol import Task
from ..support.local import cache_dir, write_atomically

_PACKAGE = Path(__file__).parent.parent
# The code that decides a verdict. A change to any other file leaves verdicts valid.
_CHECKS = (
    "onhost/checks/*.py",
    "onhost/stack/content.py",
    "onhost/watch/procfs.py",
    "model/nvidia.py",
)


@cache
def checks_digest() -> str:
    """Digest the code of the checks, which is part of each verdict's fingerprint."""
    paths = sorted(path for pattern in _CHECKS for path in _PACKAGE.glob(pattern))
    return _digest([path.read_text("utf-8") for path in paths])


@cache
def program_digest(module: str) -> str:
    """Digest a module and all that it needs, to tell whether a host's copy is up to date."""
    return _digest([source(name) for name in modules_for(module)])


def _digest(texts: list[str]) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


# Texts that are sent to hosts like modules. `ort-verify` needs both to compute a fingerprint.
_RESOURCES: dict[str, Callable[[], str]] = {
    "survey": lambda: (_PACKAGE / "survey/survey.sh").read_text("utf-8"),
    "checks-digest": checks_digest,
}


@cache
def packed_code(module: str) -> str:
    """Return the line of input that gives a host all that it needs for this module's tasks."""
    return packing.pack(modules_for(packing.ENTRY, module), source)


def modules_for(*roots: str) -> packing.Needs:
    """Map these modules, and all that they need in turn, to what each of them needs directly.

    Parsing them takes a quarter of a second, so the answer is kept until any of the code changes.
    """
    with suppress(OSError, ValueError, FindingError):
        digest, text = _cache_file(roots).read_text("utf-8").split("\n", 1)
        if digest == _digest([_code_digest(), text]):
            return dict(json.loads(text))
    needs = packing.needed(roots, _needs_of)
    text = json.dumps(needs)
    with suppress(OSError, FindingError):  # it only saves time
        write_atomically(_cache_file(roots), f"{_digest([_code_digest(), text])}\n{text}")
    return needs


def _cache_file(roots: tuple[str, ...]) -> Path:
    return cache_dir() / "modules" / _digest(list(roots))


@cache
def _code_digest() -> str:
    """Digest all the code that a host may be sent, and this module, which reads it."""
    paths = [*_PACKAGE.glob("onhost/**/*.py"), *_PACKAGE.glob("model/*.py"), _path("remote.code")]
    return _digest(
        [f"{path.relative_to(_PACKAGE)}\n{path.read_text('utf-8')}" for path in sorted(paths)]
    )


@cache
def source(name: str) -> str:
    """Return the text of a module or a resource."""
    if name in _RESOURCES:
        return _RESOURCES[name]()
    return _path(name).read_text("utf-8")


def _path(module: str) -> Path:
    return _PACKAGE / f"{module.replace('.', '/')}.py"


@cache
def _needs_of(module: str) -> list[str]:
    if module in _RESOURCES:
        return []
    imported: set[str] = set()
    strings: set[str] = set()
    names: set[str] = set()
    for node in _nodes_that_run(ast.parse(source(module))):
        if isinstance(node, ast.ImportFrom) and node.level:
            imported.update(_imported_modules(module, node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.add(node.value)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Name):
            names.add(node.id)
    named = {text for text in strings if text in _RESOURCES or text in _host_modules()}
    children = {task.module for task in _tasks_named(names, imported)}
    return sorted((imported | named | children) - {module})


def _nodes_that_run(tree: ast.AST) -> Iterator[ast.AST]:
    """Walk a module, leaving out what only a type checker reads."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
            waiting += node.orelse
        else:
            yield node
            waiting += ast.iter_child_nodes(node)


def _imported_modules(module: str, statement: ast.ImportFrom) -> list[str]:
    """Return the modules that a relative import in `module` loads."""
    parts = module.split(".")[: -statement.level]
    if statement.module:
        parts.append(statement.module)
    origin = ".".join(parts)
    if _path(origin).is_file():
        return [origin]
    return [f"{origin}.{alias.name}" for alias in statement.names]


def _tasks_named(names: set[str], imported: set[str]) -> Iterator[Task[object, object]]:
    """Yield the tasks that have one of these names, and that an imported protocol declares."""
    for module in imported:
        if module.endswith(".protocol"):
            declared = vars(import_module(f"..{module}", __package__))
            yield from (declared[name] for name in names if isinstance(declared.get(name), Task))


@cache
def _host_modules() -> frozenset[str]:
    paths = (path.relative_to(_PACKAGE) for path in _PACKAGE.glob("onhost/**/*.py"))
    return frozenset(".".join(path.with_suffix("").parts) for path in paths)
