"""A tool for GradBench, the suite for autodiff: `python -m benchmarks.gradbench`."""
