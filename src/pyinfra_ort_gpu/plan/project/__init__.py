"""Reads `ort_requirements`: a list of requirements, a file of them, or a project.

`location` finds the project's folder and its lock, `read` turns any of these into lines of a
requirements file, and `requirements` makes the resolver's `Application` of those lines.
"""
