"""Checks that name a problem from an environment's files alone, without running ONNX Runtime."""
