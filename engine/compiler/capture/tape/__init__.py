"""What a trace keeps track of: open regions, what Python changed in them, and who shares what."""
