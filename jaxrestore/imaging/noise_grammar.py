"""The grammar of noise specifications, such as `blur:1.5+gaussian:5..80`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrestore.errors import InputError
from jaxrestore.imaging import corruptions
from jaxrestore.imaging.axes import ChannelAxis, move_channels_last
from jaxrestore.imaging.jpeg import compress_jpeg


class _Kind(NamedTuple):
    """A corruption, called with (key, image, level), and the levels that it accepts."""

    function: Callable[..., Array]
    level_name: str
    min_level: float
    max_level: float
    is_pointwise: bool = True  # If not, `function` takes (..., H, W, C).


_SIGMA = "σ on 0–255"
_KINDS = {
    "gaussian": _Kind(corruptions.add_gaussian_noise, _SIGMA, 0, 1e6),
    "impulse": _Kind(corruptions.add_impulse_noise, "rate", 0, 1),
    "speckle": _Kind(corruptions.add_speckle_noise, "number of looks", 1e-6, 1e5),
    "poisson": _Kind(corruptions.add_poisson_noise, "peak count", 1e-6, 1e7),
    "rician": _Kind(corruptions.add_rician_noise, _SIGMA, 0, 1e6),
    "correlated": _Kind(corruptions.add_correlated_noise, _SIGMA, 0, 1e6, False),
    "pixel_dropout": _Kind(corruptions.drop_pixels, "rate", 0, 1, False),
    "blur": _Kind(lambda _, *a: corruptions.blur_image(*a), "σ in pixels", 0, 32, False),
    "jpeg": _Kind(lambda _, *a: compress_jpeg(*a), "quality", 1, 100, False),
}
_GAUSSIAN_SNR = _KINDS["gaussian"]._replace(level_name="SNR in dB", min_level=-200, max_level=200)
_MAX_TEXT_LENGTH = 256
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_TERM = re.compile(
    rf"(?P<name>[a-z_]+):(?P<low>{_NUMBER})(?:(?:db(?=\..*db))?\.\.(?P<high>{_NUMBER}))?"
    r"(?P<unit>db|/255)?"
)


class _Term(NamedTuple):
    name: str
    low: float
    high: float
    is_snr: bool


@dataclass(frozen=True)
class NoiseChain:
    """Corruptions applied in turn. Equal chains have equal hashes, and so share compiled code."""

    terms: tuple[_Term, ...]

    @property
    def is_pointwise(self) -> bool:
        """Whether each value is corrupted independently of its position and its neighbours."""
        return all(_KINDS[term.name].is_pointwise for term in self.terms)

    def __call__(
        self,
        key: Array,
        image: Array,
        deviation: ArrayLike | None = None,
        channel_axis: ChannelAxis = "auto",
    ) -> Array:
        dtype = image.dtype
        image = image.astype(jnp.promote_types(dtype, jnp.float32))
        deviation = image.std() if deviation is None else deviation
        if not self.is_pointwise:
            image, restore_layout = move_channels_last(image, channel_axis)
        for name, low, high, is_snr in self.terms:
            key, level_key, noise_key = jax.random.split(key, 3)
            level = low if low == high else jax.random.uniform(level_key, (), "float32", low, high)
            if is_snr:  # 10·log₁₀(var(image) / σ²) = level
                level = 255 * jnp.power(10.0, level / -20) * deviation
            radius = [int(4 * high + 0.5)] if name == "blur" else []  # A shape, so never traced.
            image = _KINDS[name].function(noise_key, image, level, *radius)
        return (image if self.is_pointwise else restore_layout(image)).astype(dtype)


def parse_chain(text: str) -> NoiseChain:
    """Return the chain that `text` specifies, or raise `InputError`."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise InputError(f"noise can have {_MAX_TEXT_LENGTH} characters at most, got {len(text)}.")
    normalized = re.sub(r"\s*([:+/])\s*", r"\1", text.strip().lower().replace("−", "-"))
    return NoiseChain(tuple(map(_parse_term, re.split(r"\+(?=[a-z])", normalized))))


def _parse_term(text: str) -> _Term:
    match = _TERM.fullmatch(text)
    if not match or match["name"] not in _KINDS:
        raise InputError(
            f"Cannot read the noise {text!r}. Write name:level such as gaussian:25, a range such "
            f"as gaussian:5..80, or several joined by +. The names are {', '.join(_KINDS)}."
        )
    name, unit = match["name"], match["unit"]
    kind = _GAUSSIAN_SNR if (name, unit) == ("gaussian", "db") else _KINDS[name]
    if unit and kind is not _GAUSSIAN_SNR and (unit, kind.level_name) != ("/255", _SIGMA):
        raise InputError(f"The noise {text!r} takes a {kind.level_name}, without {unit!r}.")
    low, high = float(match["low"]), float(match["high"] or match["low"])
    if not kind.min_level <= low <= high <= kind.max_level:
        raise InputError(
            f"The noise {text!r} needs its {kind.level_name} between {kind.min_level:g} and "
            f"{kind.max_level:g}, and a range must run from low to high."
        )
    if kind.level_name == _SIGMA and 0 < high < 1 and not unit:
        raise InputError(
            f"The σ in the noise {text!r} is on 0–255, so it is below one 8-bit level. For "
            f"σ = {high:g} on 0–1, write {name}:{255 * high:g}. To confirm it, write {text}/255."
        )
    return _Term(name, low, high, kind is _GAUSSIAN_SNR)
