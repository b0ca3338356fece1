"""The array of Values, the storage of leaves, and NumPy's functions on both."""
