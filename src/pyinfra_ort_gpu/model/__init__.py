"""The types and names that all parts share.

`loader`, `nvidia` and `records` also run on hosts, so they must work on Python 3.6.
"""
