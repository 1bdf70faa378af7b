"""The JSON records that hosts store. Later releases may add keys, and must read these."""

from typing import TYPE_CHECKING, Any, Dict, List, Optional

if TYPE_CHECKING:
    from typing import TypedDict as TypedDict
else:

    class TypedDict(dict):
        """Python 3.6 has no TypedDict. At run time, a typed dictionary is only a dictionary."""

        def __init_subclass__(cls, total: bool = True) -> None:
            pass


Json = Dict[str, Any]
PASSED = ("verified", "staged")  # the verdicts after which a generation may become current


class FileRecord(TypedDict):
    name: str
    version: str
    filename: str
    sha256: str
    size: int
    url: str


class SpecRecord(TypedDict):
    """A `Spec`. Each of its parts has the fields of the class that `model.stack` gives it."""

    ort: Json
    python: Json
    cuda: Json
    cudnn: Json
    application: str
    system_site_packages: bool
    c_api: Optional[Json]
    tensorrt: Optional[Json]


class PlannedManifest(SpecRecord):
    """The part of `manifest.json` that the controller knows before the generation is built."""

    format: int
    stack: str
    packages: List[FileRecord]
    installer: FileRecord
    by_hand: List[str]
    extras: List[FileRecord]


class ManifestRecord(PlannedManifest):
    generation: int
    created: str
    needs: List[str]  # the sonames that must load
    libraries: Dict[str, str]  # the path of each soname


class OriginRecord(TypedDict):
    """`origin.json`, which a stack has if some of its settings did not come from the inventory."""

    deploy: str  # the file that passed the keyword arguments
    keywords: Dict[str, str]  # the settings given as keyword arguments, with digests of the values
    options: Dict[str, str]  # the same for `--data`
    digest: str  # of the settings that shaped the stack
