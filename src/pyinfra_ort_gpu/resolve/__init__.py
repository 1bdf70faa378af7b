"""The resolver: a host, its settings and what can be had, to a plan. Pure: it does no I/O."""

from .model import Application, Brought, Demand, Plan, StackPlan, Supply, Target
from .stack import resolve_stack
from .target import check_host, find_target

__all__ = [
    "Application",
    "Brought",
    "Demand",
    "Plan",
    "StackPlan",
    "Supply",
    "Target",
    "check_host",
    "find_target",
    "resolve_stack",
]
