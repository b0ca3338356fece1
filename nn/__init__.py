"""Neural networks, written as scalar code on Values."""
