"""From a Python function to the form."""
