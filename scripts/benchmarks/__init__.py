"""Benchmarks and hardware checks. Run each as `python -m scripts.benchmarks.NAME`."""
