"""PR-ELM on Dask distributed: workers make parts of the sums, and the caller adds them up."""
