"""Your own models, each in a file NAME.py, and the helpers that they import."""
