"""Benchmarks of sparse operations, contractions and solvers."""
