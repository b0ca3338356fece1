"""What rewritten code calls. On plain objects, each hook does what Python does."""
