"""Only read, for the Pythons that the wheel will accept."""

from setuptools import setup

setup(name="onnxruntime-gpu", python_requires=">=3.11")
