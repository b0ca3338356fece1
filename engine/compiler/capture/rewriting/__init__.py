"""Makes a copy of a function in which branches, loops, stores and calls go through hooks."""
