"""Carries out a plan on a host. It knows a host only as a `Remote`, and imports no pyinfra."""
