"""The passes that depend on the processor: on its lanes, its caches and its threads."""
