"""python -m benchmarks."""

import compileall
import json
import shutil
from pathlib import Path

import click

import pyinfra_ort_gpu
from benchmarks import commands, fleet, gpu, install, planning, releases, sending
from benchmarks.measure import BenchmarkError, Figures
from benchmarks.report import figure_lines, target_lines
from lab import Lab, LabError

CASES = (
    "fleet",
    "downloads",
    "install",
    "example",
    "release",
    "growth",
    "sending",
    "memory",
    "model",
    "planning",
    "locks",
    "commands",
    "gpu",
)


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(CASES))
@click.option("--runs", default=3, show_default=True, type=click.IntRange(1))
@click.option(
    "--hosts",
    "sizes",
    multiple=True,
    default=(1, 10, 50, 500),
    show_default=True,
    type=click.IntRange(1),
    help="A size of fleet. It can be given several times.",
)
@click.option(
    "--only",
    multiple=True,
    default=fleet.WAYS,
    type=click.Choice(fleet.WAYS),
    help="A way to run on the fleets. It can be given several times.",
)
@click.option("--json", "output", type=click.Path(dir_okay=False, path_type=Path))
def main(
    cases: tuple[str, ...],
    runs: int,
    sizes: tuple[int, ...],
    only: tuple[str, ...],
    output: Path | None,
) -> None:
    """Measure CASES, by default all that this machine can, and print the medians.

    All but `planning`, `locks`, `commands` and `gpu` use the lab, and need root. `gpu` needs an
    NVIDIA GPU.
    """
    cases = cases or tuple(case for case in CASES if case != "gpu" or shutil.which("nvidia-smi"))
    # As pip does. pyinfra writes no bytecode, and would compile a checkout in every run.
    compileall.compile_dir(Path(pyinfra_ort_gpu.__file__).parent, quiet=1)
    figures: Figures = {}
    for case in cases:
        try:
            measured = _measure(case, runs, sizes, only)
        except (BenchmarkError, LabError, FileNotFoundError) as fault:
            raise click.ClickException(f"{case}: {fault}") from None
        click.echo("\n".join([*figure_lines(measured), ""]))
        figures |= measured
        if output:
            output.write_text(json.dumps(figures, indent=1))
    click.echo("\n".join(target_lines(figures)))


def _measure(case: str, runs: int, sizes: tuple[int, ...], only: tuple[str, ...]) -> Figures:
    if case == "commands":
        return commands.commands(runs)
    if case == "gpu":
        return gpu.verification(runs)
    if case == "planning":
        return planning.planning(runs)
    if case == "locks":
        return planning.locked(runs)
    with Lab() as lab:
        if case == "example":
            return install.example(lab, runs)
        if case == "release":
            return releases.release(lab, runs)
        if case == "growth":
            return releases.growth(lab)
        if case == "sending":
            return sending.large_wheel(lab, runs) | sending.real_wheels(lab, runs)
        if case == "memory":
            return sending.memory(lab, sizes)
        if case == "model":
            return sending.large_model(lab)
        if case == "downloads":
            return fleet.first_deploy(lab, min(max(sizes), fleet.LARGEST_FOR_ALL))
        if case == "install":
            return install.install(lab, runs)
        return fleet.no_change(lab, sizes, runs, only)


if __name__ == "__main__":
    main()
