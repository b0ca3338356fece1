"""From the form to machine code: everything that knows a processor."""
