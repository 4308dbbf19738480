"""Every GPU check and benchmark, with no network: `python -m benchmarks.gpu --help`."""
