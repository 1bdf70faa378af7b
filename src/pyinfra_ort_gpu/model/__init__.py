"""The types and names that all parts share.

Hosts get `loader`, `nvidia` and `records` too, so those three keep to Python 3.6.
"""
