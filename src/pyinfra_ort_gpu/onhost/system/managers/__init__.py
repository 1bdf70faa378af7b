"""The package managers: one module for each, with a subclass of `base.Manager`.

`registry` lists them. What the controller must know of each is in `system/managers.py`.
"""
