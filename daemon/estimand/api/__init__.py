"""The Python API, one file a job. The commands call it, and `estimand` exports its names."""
