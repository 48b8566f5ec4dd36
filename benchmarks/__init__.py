"""Speed and memory, as ratios from one run. Start with `python -m benchmarks`."""
