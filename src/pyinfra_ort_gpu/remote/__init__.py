"""Reaches a host: runs the survey, sends typed requests, and moves files in both directions."""
