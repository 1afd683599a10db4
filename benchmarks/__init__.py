"""Benchmarks of speed, memory and quality. Run them with `make bench`."""
