"""Reruns published experiments on Bias in Bios, for docs/reproduction.md."""
