"""Register a reference to its noisy image: FMD's averages lie over half a pixel off."""

import numpy as np
from scipy import fft, ndimage, optimize


def align_reference(noisy: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Move a grey `clean` by the fraction of a pixel that brings it closest to `noisy`."""
    spectrum = fft.fftn(clean)

    def shift_image(shift: np.ndarray) -> np.ndarray:
        return fft.ifftn(ndimage.fourier_shift(spectrum, (*shift, 0))).real

    inner = np.s_[8:-8, 8:-8]  # The shift wraps around at the edges.
    shift = optimize.minimize(lambda by: np.mean((shift_image(by) - noisy)[inner] ** 2), [0, 0]).x
    print(f"A reference lies {shift[0]:.2f} rows and {shift[1]:.2f} columns off its noisy image.")
    return np.float32(shift_image(shift) / 255)
