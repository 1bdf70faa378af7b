"""Code that runs on hosts: Python 3.6 and later, with the standard library only.

Nothing here is installed. The controller sends these files with each job, and `boot` runs them.
"""
