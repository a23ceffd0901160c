"""Trainshed and its peers, side by side. `python -m benchmarks --help` lists what is measured."""
