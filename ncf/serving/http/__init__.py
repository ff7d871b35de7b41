"""The HTTP server of `ncf serve`: a supervisor, and uvicorn workers that share its model."""
