"""Benchmark data sets in their published layouts, beside the forms of DATA that a device reads."""
