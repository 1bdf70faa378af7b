"""Reads and writes manifest.json, a generation's record. Every later release must read it."""

import json
from dataclasses import asdict, replace
from typing import Any, cast

from packaging.version import Version

from .findings import Finding, newer_format
from .records import FileRecord, ManifestRecord, PlannedManifest, SpecRecord
from .release import Release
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
from .wheels import OrtBuild, Recipe, Wheel, WheelFile

FORMAT = 1


def newer_manifest(stack: str, number: int) -> Finding:
    """Make the error for a stack whose manifest has a format `number` that is too new to read."""
    return newer_format(f"The manifest of stack {stack}", number)


def build_to_json(build: OrtBuild) -> dict[str, Any]:
    """Return an ONNX Runtime build as manifests, lock files and the catalogue store it."""
    row: dict[str, Any] = json.loads(json.dumps(asdict(build), default=str))
    if not build.unusual_numpy:
        del row["unusual_numpy"]
    row["files"] = row.pop("files")  # the long part goes last
    return row


def build_from_json(row: dict[str, Any]) -> OrtBuild:
    """Read what `build_to_json` wrote."""
    values: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in dict(row).items()
    }
    values |= {key: Version(row[key]) for key in ("version", "cuda", "glibc", "glibcxx")}
    values["files"] = tuple(WheelFile(**file) for file in row["files"])
    return OrtBuild(**values)


def spec_to_json(spec: Spec) -> SpecRecord:
    """Return a spec as manifests and lock files store it."""
    record: SpecRecord = {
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
        "c_api": asdict(spec.c_api) if spec.c_api else None,
        "tensorrt": asdict(spec.tensorrt) if spec.tensorrt else None,
    }
    # These are left out when empty, so that writing an older lock file again does not change it.
    if spec.cuda.libraries:
        record["cuda"]["libraries"] = list(spec.cuda.libraries)
    if spec.pins:
        record["pins"] = spec.pins
    if spec.files:
        record["files"] = [{"name": name, "sha256": digest} for name, digest in spec.files]
    if spec.own_code:
        record["own_code"] = dict(spec.own_code)
    return record


def recipe_to_json(recipe: Recipe) -> dict[str, Any]:
    """Return the options of a source build as a manifest stores them."""
    return {
        "architectures": list(recipe.architectures),
        "cuda": str(recipe.cuda),
        "source": recipe.source,
        "options": list(recipe.options),
        **({"source_digest": recipe.source_digest} if recipe.source_digest else {}),
    }


def _recipe_from_json(data: dict[str, Any]) -> Recipe:
    return Recipe(
        tuple(data["architectures"]),
        Version(data["cuda"]),
        data["source"],
        tuple(data["options"]),
        data.get("source_digest", ""),
    )


def spec_from_json(data: SpecRecord) -> Spec:
    """Read what `spec_to_json` wrote, in this release or an earlier one."""
    ort = data["ort"]
    python = data["python"]
    cuda = data["cuda"]
    cudnn = data["cudnn"]
    c_api = data.get("c_api")
    tensorrt = data.get("tensorrt")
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
            tuple(cuda.get("libraries", ())),
        ),
        cudnn=CudnnChoice(Version(cudnn["version"]), cudnn["folder"]),
        application=data["application"],
        system_site_packages=data["system_site_packages"],
        c_api=CApiChoice(**c_api) if c_api else None,
        tensorrt=TensorRtChoice(**tensorrt) if tensorrt else None,
        pins=data.get("pins", ""),
        files=tuple((tree["name"], tree["sha256"]) for tree in data.get("files", ())),
        own_code=tuple(sorted(dict(data.get("own_code", {})).items())),
    )


def manifest_to_json(stack: str, spec: Spec, lock: Lock) -> PlannedManifest:
    """Return the manifest of a planned generation. The host adds the rest when it builds it."""
    manifest: PlannedManifest = {
        "format": FORMAT,
        "stack": stack,
        **spec_to_json(spec),
        "packages": list(map(_file_to_json, lock.packages)),
        "installer": _file_to_json(lock.uv),
        "by_hand": list(lock.by_hand),
        "extras": list(map(_file_to_json, lock.extras)),
    }
    if spec.strict:
        manifest["strict"] = True
    if runtimes := runtimes_to_json(lock):
        manifest["own_runtimes"] = runtimes
    return manifest


def runtimes_to_json(lock: Lock) -> dict[str, list[str]]:
    """Return a lock's `own_runtimes` as manifests and lock files store them."""
    hashes = {package.sha256 for package in lock.packages}
    return {sha256: list(names) for sha256, names in lock.own_runtimes if sha256 in hashes}


def runtimes_from_json(data: dict[str, list[str]]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Read what `runtimes_to_json` wrote."""
    return tuple((sha256, tuple(map(str, names))) for sha256, names in dict(data).items())


def _file_to_json(file: Artifact) -> FileRecord:
    return cast(FileRecord, asdict(file))


def manifest_from_json(data: ManifestRecord) -> Manifest:
    """Read a manifest. Raises KeyError, TypeError or ValueError for a damaged one."""
    lock = Lock(
        tuple(Artifact(**package) for package in data["packages"]),
        Artifact(**data["installer"]),
        tuple(data["by_hand"]),
        tuple(Artifact(**extra) for extra in data.get("extras", ())),
        own=tuple(sorted(data.get("own_code", {}))),
        own_runtimes=runtimes_from_json(data.get("own_runtimes", {})),
    )
    spec = replace(spec_from_json(data), strict=data.get("strict", False))
    return Manifest(data["generation"], spec, lock, Release.from_json(data.get("release")))
