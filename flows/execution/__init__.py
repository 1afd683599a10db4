"""Schedules a stage's jobs on local processes, a Dask cluster or a GPU deployment."""
