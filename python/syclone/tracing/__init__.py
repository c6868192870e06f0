"""Turning a Python function into a graph."""
