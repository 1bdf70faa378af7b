"""Decides what a run will do on a host. It changes nothing on hosts."""
