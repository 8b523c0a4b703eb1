"""The layers' equations in float64 NumPy, sharing no code with the package."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def sample_uniform(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]


def assert_close(actual, expected, tolerance=1e-4):
    """Compare relative to the largest expected value, or to 1 if that is smaller."""
    assert actual.shape == expected.shape
    scale = max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def get_same_pads(window):
    return [((taps - 1) // 2, taps // 2) for taps in window]


def extract_windows(x, window, pads, strides=1, dilations=1, mode="constant"):
    """Return (N, *output, taps, C) samples, and the function that maps their gradient to `x`."""
    sizes, rank = x.shape[1:-1], len(window)
    strides, dilations = np.broadcast_to(strides, rank), np.broadcast_to(dilations, rank)
    # Indices start at 1, so that index 0 stands for a zero of the padding.
    indices = np.pad(1 + np.arange(np.prod(sizes)).reshape(sizes), np.maximum(pads, 0), mode)
    indices = indices[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pads)]
    views = sliding_window_view(indices, tuple((np.array(window) - 1) * dilations + 1))
    views = views[tuple(slice(None, None, step) for step in (*strides, *dilations))]
    views = views.reshape(*views.shape[:rank], -1)
    flat = np.pad(np.float64(x).reshape(len(x), -1, x.shape[-1]), ((0, 0), (1, 0), (0, 0)))

    def scatter_gradient(gradient):
        total = np.zeros_like(flat)
        np.add.at(total, (slice(None), views), gradient)
        return total[:, 1:].reshape(x.shape)

    return flat[:, views], scatter_gradient


def compute_generative(x, kernel, pads=None, groups=1, **geometry):
    """Return the result, and the function from a cotangent to the gradients of `x` and `kernel`."""
    order, *window, channels, outputs = kernel.shape
    samples, scatter_gradient = extract_windows(
        x, window, pads or get_same_pads(window), **geometry
    )
    grouped = samples.reshape(-1, samples.shape[-2], groups, channels)
    taps = np.float64(kernel).reshape(order, -1, channels, groups, outputs // groups)
    powers = np.cumprod([np.ones_like(grouped), *[grouped] * order], axis=0)
    result = np.einsum("qptgc,qtcgo->pgo", powers[1:], taps)

    def compute_gradients(cotangent):
        cotangent = np.reshape(cotangent, result.shape)
        to_powers = np.einsum("pgo,qtcgo->qptgc", cotangent, taps)
        to_samples = np.einsum("q,q...,q...->...", np.arange(1, order + 1), powers[:-1], to_powers)
        to_taps = np.einsum("pgo,qptgc->qtcgo", cotangent, powers[1:])
        return scatter_gradient(to_samples.reshape(samples.shape)), to_taps.reshape(kernel.shape)

    return result.reshape(*samples.shape[:-2], outputs), compute_gradients


def _sinc(w, y):
    small = np.abs(y.real) < 0.01
    return np.where(small, 0.01, 0.01 * np.sin(1000 * w * y) / np.where(small, 1, y))


# All of these take complex indices, whose imaginary part then carries an exact derivative.
NODAL = {
    "product": lambda w, y: w * y,
    "cubic": lambda w, y: 100 * w * y**3,
    "sine": lambda w, y: np.sin(100 * w * y),
    "exponential": lambda w, y: np.exp(w * y) - 1,
    "sinh": lambda w, y: np.sinh(0.1 * w * y),
    "sinc": _sinc,
    "chirp": lambda w, y: np.sin(1e4 * w * y**2),
    "logarithm": lambda w, y: w * np.log(np.cosh(1) + y * np.sinh(1)),
}
POOL = {
    "sum": lambda terms: terms.sum(3),
    "median": lambda terms: np.sort(terms, 3)[:, :, :, (terms.shape[3] - 1) // 2],
    "maximum": lambda terms: terms.max(3),
}
ACTIVATION = {
    "tanh": np.tanh,
    "lincut": lambda u: np.where(np.abs(u.real) < 10, u / 10, np.sign(u.real)),
    "relu": lambda u: np.where(u.real > 0, u, 0),
    "identity": lambda u: u,
}


def compute_operational(x, kernel, bias, nodal, pool, activation):
    """Map (N, H, W, C), real or complex."""
    kh, kw, channels, outputs = kernel.shape
    real, imaginary = (
        extract_windows(a, (kh, kw), get_same_pads((kh, kw)))[0] for a in (x.real, x.imag)
    )
    samples = real + 1j * imaginary if np.iscomplexobj(x) else real
    weights = kernel.reshape(-1, channels, outputs) * np.ones(1)
    terms = NODAL[nodal](weights, samples[..., None])
    return ACTIVATION[activation](POOL[pool](terms).sum(3) - bias)
