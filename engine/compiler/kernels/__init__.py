"""Lowering: the machine code for each kind of statement, and the means to run it."""
