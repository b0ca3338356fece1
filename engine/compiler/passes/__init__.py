"""Rewrites of the form, one to a file. `pipeline.py` lists them in order."""
