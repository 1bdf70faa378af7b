"""The errors that are recognised, in a table for each program or layer that prints them."""

from . import numbers, python, sonames
from .tables import RULES

__all__ = ["LOOKUPS", "RULES"]

LOOKUPS = (numbers.XID, numbers.BY_NUMBER, sonames.MISSING, python.MISSING)
