"""Training against PyTorch: `python -m bench.train`."""
