"""Turns requirements into files pinned by hash, with uv, and measures wheels by their binaries."""
