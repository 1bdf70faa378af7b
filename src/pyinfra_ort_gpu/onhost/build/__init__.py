"""Builds ONNX Runtime from source, in a process that outlives the connection."""
