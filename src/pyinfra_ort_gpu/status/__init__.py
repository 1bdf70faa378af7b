"""A fleet's status: one survey of each host, judged without a network, and three ways to see it."""

from .hosts import assess_host, visit_host
from .model import FleetStatus, HostStatus, StackStatus

__all__ = ["FleetStatus", "HostStatus", "StackStatus", "assess_host", "visit_host"]
