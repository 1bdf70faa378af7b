"""The controller's side of building ONNX Runtime from source."""
