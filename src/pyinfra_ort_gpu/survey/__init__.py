"""The survey: one shell script that reads a host, and the parsers of what it prints."""

from .script import read_survey, survey_script

__all__ = ["read_survey", "survey_script"]
