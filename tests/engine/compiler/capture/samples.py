"""Data for the programs under test, and the points at which they are called."""

import numpy as np

X, Y = np.random.default_rng(0).normal(size=(2, 200))
M, K = np.random.default_rng(1).normal(size=(200, 3)), np.arange(200) * 7 % 5
POINTS = np.random.default_rng(2).uniform(0.3, 1.2, (2, 6))
