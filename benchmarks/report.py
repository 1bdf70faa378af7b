"""The figures and the targets, as Markdown tables."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from benchmarks.fleet import ANSIBLE, ANSIBLE_UNCHECKED, CHANGED, FLOOR, VERIFYING
from benchmarks.gpu import VERIFIED, WITHOUT
from benchmarks.measure import Figures

COLUMNS = {
    "wall": "Wall, s",
    "cpu": "Controller CPU, s",
    "memory": "Peak MB",
    "commands": "Commands a host",
    "requests": "Index requests",
    "disk": "Disk, MB",
    "files": "Files",
    "trips": "Round trips",
    "fetched": "Fetched, MB",
}


def figure_lines(figures: Figures) -> Iterator[str]:
    keys = [key for key in COLUMNS if any(key in sample for sample in figures.values())]
    yield _row("Run", *(COLUMNS[key] for key in keys))
    yield "|---" * (len(keys) + 1) + "|"
    for name, sample in figures.items():
        yield _row(name, *(_number(sample[key]) if key in sample else "" for key in keys))


def target_lines(figures: Figures) -> Iterator[str]:
    """Those whose figures were measured."""
    yield _row("Measure", "Result", "Target", "Met")
    yield "|---" * 4 + "|"
    for what, value, bound, limit in _targets(figures):
        with suppress(KeyError):
            met = value() >= limit if bound == "at least" else value() <= limit
            yield _row(what, _number(value()), f"{bound} {limit}", "yes" if met else "no")


def _targets(figures: Figures) -> Iterator[tuple[str, Callable[[], float], str, float]]:
    def wall(name: str) -> float:
        return figures[name]["wall"]

    def at(size: int, way: str, key: str = "wall") -> float:
        return figures[f"{way}, {size} hosts"][key]

    def ratio(name: str, base: str, key: str = "wall") -> Callable[[], float]:
        return lambda: figures[name][key] / figures[base][key]

    def requests() -> float:
        ours = [
            s["requests"] for name, s in figures.items() if name.startswith((CHANGED, VERIFYING))
        ]
        if not ours:
            raise KeyError("requests")
        return max(ours)

    most, least = "at most", "at least"
    yield (
        f"50 hosts, {CHANGED}: times the floor",
        lambda: at(50, CHANGED) / at(50, FLOOR),
        most,
        1.5,
    )
    yield (
        f"50 hosts, {CHANGED}: times faster than {ANSIBLE_UNCHECKED}",
        lambda: at(50, ANSIBLE_UNCHECKED) / at(50, CHANGED),
        least,
        65,
    )
    yield "50 hosts, verifying: commands a host", lambda: at(50, VERIFYING, "commands"), most, 3
    yield (
        "50 hosts, verifying: times less controller CPU than Ansible",
        lambda: at(50, ANSIBLE, "cpu") / at(50, VERIFYING, "cpu"),
        least,
        20,
    )
    yield "No change: requests to an index or repository", requests, most, 0
    for way in (CHANGED, VERIFYING):
        yield f"500 hosts, {way}: times 50 hosts", lambda w=way: at(500, w) / at(50, w), most, 11
        yield f"500 hosts, {way}: peak MB", lambda w=way: at(500, w, "memory"), most, 300
    for way in (CHANGED, VERIFYING):
        far = ratio(f"{way}, far away", f"{FLOOR}, far away")
        yield f"100 ms of latency, {way}: times the floor", far, most, 1.5
    yield "First install: times uv's", ratio("first install", "first install, uv"), most, 1.2
    yield "The example: times uv's", ratio("the example", "the example, uv"), most, 1.2
    for name, seconds, size in (("further stack", 5, 50), ("further generation", 2.1, 3.9)):
        yield f"A {name}: s", lambda name=name: wall(name), most, seconds
        yield f"A {name}: MB", lambda name=name: figures[name]["disk"], most, size
    copies = ratio("first deploy, 50 hosts", "first deploy, one copy", "fetched")
    yield "First deploy to 50 hosts: copies fetched", lambda: round(copies(), 1), most, 1
    for name in ("large wheel", "real wheels"):
        yield f"Sending the {name}: times by hand", ratio(name, f"{name}, by hand"), most, 1.5
    for size, limit in ((10, 200), (200, 300)):
        peak = partial(at, size, "sending", "memory")
        yield f"Sending to {size} hosts: peak MB", peak, most, limit
    for place, end in (("host", ""), ("controller", ", controller")):
        grown = ratio(f"large model, third model{end}", f"large model, second model{end}", "disk")
        yield f"Disk of the {place}: a third large model, times the second", grown, most, 1.01
    for name in ("release of small", "release of embedder"):
        yield f"A {name}: times uv's", ratio(name, f"{name}, uv"), most, 1.5
        yield f"A {name}: index requests", lambda name=name: figures[name]["requests"], most, 0
    for place in ("host", "controller", "uv"):
        grown = ratio(f"{place} after 100 releases", f"{place} after 50 releases", "disk")
        yield f"Disk of the {place}: 100 releases, times 50", grown, most, 1.01
    planning = ratio("torch, warm, plan", "torch, warm, uv")
    yield "Planning torch, warm: times uv's", planning, most, 1.5
    for name in ("lock of the example", "lock of torch"):
        yield (
            f"Planning the {name}: s more than uv's export",
            lambda name=name: wall(f"{name}, plan") - wall(f"{name}, uv"),
            most,
            1,
        )
    yield (
        "A service's imports: times bare ones",
        ratio("service, stack", "service, bare"),
        most,
        1.1,
    )
    yield (
        "What the checks add on a GPU: s",
        lambda: wall(VERIFIED) - wall(WITHOUT),
        most,
        2.5,
    )
    for what, limit in (("import", 300), ("start", 5)):
        yield (
            f"A stack's {what}: ms over a bare environment's",
            lambda what=what: 1000 * (wall(f"{what}, stack") - wall(f"{what}, bare")),
            most,
            limit,
        )
    yield "ort-gpu plan, 1,000 hosts: s", lambda: wall("plan"), most, 3
    yield "ort-gpu --help: s", lambda: wall("help"), most, 0.3


def _number(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
