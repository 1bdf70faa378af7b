"""Reads `ort_requirements`: a list of requirements, a file of them, or a project.

`location` finds the project's lock, `read` turns any of these into lines of a requirements file,
`locked` joins a lock's pins with its project, and `requirements` makes the resolver's
`Application` of those lines.
"""
