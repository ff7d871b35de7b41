"""The benchmark of `ncf serve`. Run it with `python -m benchmarks.http_serving`."""
