"""Turns a plan into files pinned by hash. On the controller, once for each kind of host."""
