"""The errors that are recognised, in a module for each program or layer that prints them."""

from . import (
    builds,
    cuda,
    cudnn,
    driver,
    installers,
    loader,
    ort,
    packages,
    python,
    sonames,
)

RULES = (
    *driver.RULES,
    *cuda.RULES,
    *cudnn.RULES,
    *loader.RULES,
    *ort.RULES,
    *packages.RULES,
    *installers.RULES,
    *builds.RULES,
)
LOOKUPS = (driver.XID, cuda.BY_NUMBER, sonames.MISSING, python.MISSING)
