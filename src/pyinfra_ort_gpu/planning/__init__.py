"""Planning: fetches what the pure resolver must know, as late as it can, and locks the result."""

from .host import plan_host, plan_repair

__all__ = ["plan_host", "plan_repair"]
