"""The types and names that all parts share.

`fingerprint`, `loader`, `nvidia`, `observed` and `records` also run on hosts, so they must work on
Python 3.6.
"""
