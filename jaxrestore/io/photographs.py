"""A photograph that is at hand without a network, because scikit-image ships it."""

import numpy as np


def photograph() -> np.ndarray:
    """Return NASA's public-domain portrait of Eileen Collins, uint8 (320, 320, 3)."""
    from skimage import data

    return data.astronaut()[:320, 60:380]
