"""Tells quickly whether some of a program's state has changed."""
