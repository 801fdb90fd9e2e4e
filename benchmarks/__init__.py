"""Measurements behind docs/benchmarks.md. Run them on an idle machine."""
