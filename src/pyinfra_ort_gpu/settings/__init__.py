"""Settings: pyinfra host data, checked and typed."""

from .model import HostSettings, StackSettings
from .parse import parse_settings

__all__ = ["HostSettings", "StackSettings", "parse_settings"]
