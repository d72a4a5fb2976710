"""Write a synthetic layer and an input for it: 8 kernels of 3x3x3 on 3x20x24 values."""

import numpy as np

random = np.random.default_rng(0)
np.save("weights.npy", random.normal(0, 0.2, (8, 3, 3, 3)))
np.save("bias.npy", random.normal(0, 0.2, 8))
np.save("input.npy", random.normal(0, 1, (1, 3, 20, 24)))
