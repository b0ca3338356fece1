"""One executable, and the thin drivers that run it for a call, for rows and for training."""
