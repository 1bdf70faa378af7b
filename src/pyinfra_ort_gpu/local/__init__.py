"""A project's folder and its settings there, and its stack on this machine.

`ort-gpu run` goes through here before every program, so these modules import very little.
"""
