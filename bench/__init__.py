"""Benchmarks of Syclone against its peers. Run `python -m bench --help`."""
