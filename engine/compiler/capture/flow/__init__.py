"""Branches and loops on stand-ins, as regions of the form."""
