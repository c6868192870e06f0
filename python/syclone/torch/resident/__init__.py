"""Matrices whose indices stay on their GPU, as a graph network has new ones in each batch."""
