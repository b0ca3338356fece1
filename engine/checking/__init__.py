"""Checks derivatives against finite differences."""
