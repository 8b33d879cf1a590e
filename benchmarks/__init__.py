"""Speed and memory of dnb beside its peers. Run `python -m benchmarks --help`."""
