"""Fits the stack around an application that brings NVIDIA's wheels, as torch does."""

import re
from collections.abc import Callable
from dataclasses import replace

from packaging.version import Version

from ..model import nvidia
from ..model.findings import FindingError
from ..resolve import Brought, StackPlan, Supply
from ..support.versions import minor
from .compile import Question, solve
from .packages import cuda_projects

_PROJECTS = "|".join(each.project for each in nvidia.CORE if each != nvidia.JIT_LINK)
_LIBRARY = re.compile(rf"nvidia-(?:{_PROJECTS}|cudnn)(?:-cu(\d+))?")


def fit_application(
    question: Question, supply: Supply, resolve: Callable[[Supply], StackPlan]
) -> tuple[Supply, Question]:
    """What the application brings, and its question narrowed so that it brings the same again.

    Where the host cannot run that CUDA, a release for another is looked for. If there is none, the
    first answer stands, and the resolver names the conflict.
    """
    first = attempt = _ask(question, supply)
    while brought := attempt[0].brought:
        if resolve(attempt[0]).action != "refuse":
            return attempt
        banned = (*cuda_projects(brought.major), nvidia.cudnn_wheel(brought.major))
        question = replace(
            question, constraints=(*question.constraints, *(f"{n}<0" for n in banned))
        )
        try:
            attempt = _ask(question, supply)
        except FindingError:
            break
    return first


def _ask(question: Question, supply: Supply) -> tuple[Supply, Question]:
    found = {p["name"]: Version(p["version"]) for p in solve(question) if "version" in p}
    if ceiling := found.get("onnxruntime-gpu"):  # the newest that the packages which need it allow
        ort = supply.application.ort.narrowed(f"<={ceiling}")
        supply = replace(supply, application=replace(supply.application, ort=ort))
    majors = [int(m[1] or 13) for name in found if (m := _LIBRARY.fullmatch(name))]
    if not majors:
        return supply, question
    major = max(majors)
    runtime = found.get(nvidia.RUNTIME.wheel(major))
    brought = Brought(
        f"torch {found['torch']}" if "torch" in found else "a requirement",
        major,
        runtime and minor(runtime),
        found.get(nvidia.cudnn_wheel(major)) if runtime else None,
    )
    held = [name for name in found if name == "torch" or (runtime and _LIBRARY.fullmatch(name))]
    constraints = (*question.constraints, *(f"{name}=={found[name]}" for name in held))
    return replace(supply, brought=brought), replace(question, constraints=constraints)
