"""Measures wheels from the binaries inside them, and adds the results to the catalogue."""
