"""ONNX Runtime's Python interface, so that `import syclone as ort` works."""
