"""Task execution: threads, Dask clusters, memory budgets and temporary files."""
