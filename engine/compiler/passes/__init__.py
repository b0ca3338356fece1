"""The passes, from a graph of scalars to scheduled loops: docs/compiler.md follows one through."""
