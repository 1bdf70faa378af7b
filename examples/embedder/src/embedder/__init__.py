"""Turns sentences into vectors, over HTTP."""
