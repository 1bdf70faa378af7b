"""manifest.json, a generation's record. Every later release must be able to read this format."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from packaging.version import Version

from .catalog.model import Recipe, Wheel
from .catalog.store import build_from_json, build_to_json
from .findings import Finding, newer_format
from .stack import (
    Artifact,
    CApiChoice,
    CudaChoice,
    CudnnChoice,
    Lock,
    Manifest,
    PythonChoice,
    Spec,
    TensorRtChoice,
)

FORMAT = 1


def newer_manifest(stack: str, number: int) -> Finding:
    return newer_format(f"The manifest of stack {stack}", number)


def spec_to_json(spec: Spec) -> dict[str, Any]:
    return {
        "ort": {
            "version": str(spec.wheel.build.version),
            "source": spec.wheel.source,
            "origin": spec.wheel.origin,
            "build": build_to_json(spec.wheel.build),
            "feed": spec.wheel.feed,
            "recipe": spec.wheel.recipe and recipe_to_json(spec.wheel.recipe),
        },
        "python": {
            "version": str(spec.python.version),
            "path": spec.python.path,
            "standalone": spec.python.standalone,
        },
        "cuda": {
            "version": str(spec.cuda.version),
            "source": spec.cuda.source,
            "folders": list(spec.cuda.folders),
            "release": spec.cuda.release and str(spec.cuda.release),
        },
        "cudnn": {"version": str(spec.cudnn.version), "folder": spec.cudnn.folder},
        "application": spec.application,
        "system_site_packages": spec.system_site_packages,
        "c_api": spec.c_api and asdict(spec.c_api),
        "tensorrt": spec.tensorrt and asdict(spec.tensorrt),
    }


def recipe_to_json(recipe: Recipe) -> dict[str, Any]:
    return {
        "architectures": list(recipe.architectures),
        "cuda": str(recipe.cuda),
        "source": recipe.source,
        "options": list(recipe.options),
    }


def _recipe_from_json(data: dict[str, Any]) -> Recipe:
    return Recipe(
        tuple(data["architectures"]), Version(data["cuda"]), data["source"], tuple(data["options"])
    )


def spec_from_json(data: dict[str, Any]) -> Spec:
    ort, python, cuda, cudnn = (data[part] for part in ("ort", "python", "cuda", "cudnn"))
    return Spec(
        wheel=Wheel(
            build_from_json(ort["build"]),
            ort["source"],
            ort["origin"],
            feed=ort.get("feed", ""),
            recipe=_recipe_from_json(ort["recipe"]) if ort.get("recipe") else None,
        ),
        python=PythonChoice(Version(python["version"]), python["path"], python["standalone"]),
        cuda=CudaChoice(
            Version(cuda["version"]),
            cuda["source"],
            tuple(cuda["folders"]),
            Version(cuda["release"]) if cuda["release"] else None,
        ),
        cudnn=CudnnChoice(Version(cudnn["version"]), cudnn["folder"]),
        application=data["application"],
        system_site_packages=data["system_site_packages"],
        c_api=CApiChoice(**data["c_api"]) if data.get("c_api") else None,
        tensorrt=TensorRtChoice(**data["tensorrt"]) if data.get("tensorrt") else None,
    )


def manifest_to_json(stack: str, spec: Spec, lock: Lock) -> dict[str, Any]:
    """The controller's part. The host adds `generation`, `created` and `libraries`."""
    return {
        "format": FORMAT,
        "stack": stack,
        **spec_to_json(spec),
        "packages": [asdict(package) for package in lock.packages],
        "installer": asdict(lock.uv),
        "by_hand": list(lock.by_hand),
        "extras": [asdict(extra) for extra in lock.extras],
    }


def manifest_from_json(data: dict[str, Any]) -> Manifest:
    """Raises KeyError, TypeError or ValueError for a damaged one."""
    lock = Lock(
        tuple(Artifact(**package) for package in data["packages"]),
        Artifact(**data["installer"]),
        tuple(data["by_hand"]),
        tuple(Artifact(**extra) for extra in data.get("extras", ())),
    )
    return Manifest(data["generation"], spec_from_json(data), lock)
