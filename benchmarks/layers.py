"""Time the generative and operational layers against PyTorch, on shapes that no model tunes for.

    python benchmarks/layers.py [--only TEXT] [--algorithm auto]

"Training" is the gradient of the sum of squared outputs, for the input, the kernel and the bias.
PyTorch's generative layer stacks powers and convolves, in the faster of its two memory formats.
Its operational layer goes through `unfold`. Both libraries use the GPU if JAX does.
"""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import torch
from absl import app, flags
from timing import best_seconds
from torch import Tensor
from torch.nn import functional

from jaxrestore.layers.generative import generative_conv
from jaxrestore.layers.operational import operational_conv
from jaxrestore.layers.operators import OPERATOR_SETS

ONLY = flags.DEFINE_string("only", "", "Run only the rows whose name contains this.")
ALGORITHM = flags.DEFINE_string("algorithm", "auto", "The algorithm of generative_conv.")

Shape = tuple[int, ...]
GENERATIVE: dict[str, tuple[Shape, Shape]] = {
    "Q = 2, batch 1": ((1, 60, 60, 6), (2, 7, 7, 6, 10)),
    "Q = 9": ((8, 60, 60, 6), (9, 7, 7, 6, 10)),
    "even kernel": ((8, 64, 64, 8), (3, 4, 4, 8, 8)),
    "non-square kernel": ((8, 64, 64, 8), (3, 3, 9, 8, 8)),
    "1-D": ((16, 4096, 8), (3, 9, 8, 16)),
    "1-D, long kernel": ((16, 4096, 1), (7, 41, 1, 16)),
    "wide": ((4, 64, 64, 64), (3, 3, 3, 64, 64)),
    "batch 256, tiny": ((256, 8, 8, 8), (2, 3, 3, 8, 16)),
    "batch 256, colour": ((256, 32, 32, 3), (3, 5, 5, 3, 16)),
    "odd size, colour": ((1, 321, 481, 3), (3, 5, 5, 3, 8)),
    "512×512": ((1, 512, 512, 6), (3, 7, 7, 6, 10)),
    "3-D": ((1, 16, 48, 48, 4), (2, 3, 3, 3, 4, 8)),
}
OPERATIONAL: dict[str, tuple[Shape, Shape, int]] = {
    "ONN set 9, first layer": ((1, 60, 60, 1), (11, 11, 1, 6), 9),
    "ONN set 9": ((1, 60, 60, 6), (7, 7, 6, 10), 9),
    "ONN set 3, exponential": ((1, 60, 60, 6), (7, 7, 6, 10), 3),
    "ONN set 13, chirp": ((1, 60, 60, 6), (7, 7, 6, 10), 13),
    "ONN set 23, median": ((1, 60, 60, 6), (7, 7, 6, 10), 23),
    "ONN set 37, maximum": ((1, 60, 60, 6), (7, 7, 6, 10), 37),
}
TORCH_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "sine": lambda w, y: torch.sin(100 * w * y),
    "exponential": lambda w, y: torch.exp(w * y) - 1,
    "chirp": lambda w, y: torch.sin(1e4 * w * y**2),
    "sum": lambda terms: terms.sum(3),
    "median": lambda terms: terms.median(3).values,
    "maximum": lambda terms: terms.amax(3),
    "tanh": torch.tanh,
    "lincut": lambda u: (u / 10).clamp(-1, 1),
}


def run_torch_generative(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    powers = [x]
    while len(powers) * x.shape[1] < weight.shape[1]:
        powers.append(powers[-1] * x)
    convolve = functional.conv3d if x.ndim == 5 else functional.conv2d
    # For an even kernel, cropping an output is cheaper than padding the input on one side.
    result = convolve(
        torch.cat(powers, 1), weight, bias, padding=[k // 2 for k in weight.shape[2:]]
    )
    return result[(..., *(slice(1 - k % 2, None) for k in weight.shape[2:]))]


def run_torch_operational(index: int, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    nodal, pool, activation = (TORCH_OPERATORS[name] for name in OPERATOR_SETS[index])
    count, channels, height, width = x.shape
    outputs, _, size, _ = weight.shape
    samples = functional.unfold(x, size, padding=size // 2).view(count, 1, channels, size**2, -1)
    response = pool(nodal(weight.reshape(outputs, channels, -1, 1), samples)).sum(2)
    return activation(response - bias[:, None]).view(count, outputs, height, width)


def convert_to_tensors(operands: list[np.ndarray], channels_last: bool) -> list[Tensor]:
    """Lay out an input, a generative kernel and a bias for PyTorch; a signal becomes one row."""
    x, kernel, bias = (torch.from_numpy(array) for array in operands)
    pair = [x.movedim(-1, 1), kernel.movedim((-1, -2), (0, 2)).flatten(1, 2)]
    if x.ndim == 3:
        pair = [tensor.unsqueeze(2) for tensor in pair]
    last = torch.channels_last_3d if x.ndim == 5 else torch.channels_last
    memory_format = last if channels_last else torch.contiguous_format
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    tensors = [*(tensor.clone(memory_format=memory_format) for tensor in pair), bias]
    return [tensor.to(device).requires_grad_() for tensor in tensors]


def time_torch(layer: Callable[..., Tensor], operands: list[Tensor]) -> list[float]:
    def run(training: bool) -> None:
        with torch.set_grad_enabled(training):
            result = layer(*operands)
            if training:
                torch.autograd.grad(result, operands, 2 * result.detach())
        if result.is_cuda:
            torch.cuda.synchronize()

    return [best_seconds(partial(run, training)) for training in (False, True)]


def compare_with_torch(
    name: str, layer: Callable, arrays: list[np.ndarray], peer: Callable, forms: list[list[Tensor]]
) -> None:
    operands = jax.device_put(arrays)
    forward = jax.jit(layer)
    gradient = jax.jit(jax.grad(lambda *operands: (layer(*operands) ** 2).sum(), (0, 1, 2)))
    ours = [best_seconds(partial(function, *operands)) for function in (forward, gradient)]
    theirs = np.min([time_torch(peer, tensors) for tensors in forms], axis=0)
    expected = peer(*forms[0]).detach().movedim(1, -1).cpu().numpy()
    error = np.abs(np.reshape(forward(*operands), expected.shape) - expected).max()
    cells = [name, *("×".join(map(str, array.shape)) for array in arrays[:2])]
    for mine, other in zip(ours, theirs, strict=True):
        cells += [f"{1000 * mine:.2f}", f"{1000 * other:.2f}", f"{other / mine:.1f}"]
    print("|", " | ".join([*cells, f"{error:.0e}"]), "|", flush=True)


def sample_operands(shape: Shape, kernel_shape: Shape, bound: float) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    ranges = (1, shape), (bound, kernel_shape), (bound, kernel_shape[-1])
    return [rng.uniform(-limit, limit, size).astype(np.float32) for limit, size in ranges]


def main(_: list[str]) -> None:
    print(f"JAX {jax.__version__}, PyTorch {torch.__version__}, {jax.default_backend()}; in ms.\n")
    times = "Forward | PyTorch | Speed-up | Training | PyTorch | Speed-up"
    print(f"| Layer | Input | Kernel | {times} | Largest difference |")
    print("|---" * 3 + "|--:" * 7 + "|")
    for name, (shape, kernel_shape) in GENERATIVE.items():
        if ONLY.value in name:
            arrays = sample_operands(shape, kernel_shape, np.prod(kernel_shape[:-1]) ** -0.5)
            layer = partial(generative_conv, algorithm=ALGORITHM.value)
            forms = [convert_to_tensors(arrays, channels_last) for channels_last in (True, False)]
            compare_with_torch(name, layer, arrays, run_torch_generative, forms)
    for name, (shape, kernel_shape, index) in OPERATIONAL.items():
        if ONLY.value in name:
            x, kernel, bias = arrays = sample_operands(
                shape, kernel_shape, 1 / np.prod(kernel_shape[:2])
            )
            forms = [convert_to_tensors([x, kernel[None], bias], channels_last=False)]
            layer = partial(operational_conv, operators=index)
            compare_with_torch(name, layer, arrays, partial(run_torch_operational, index), forms)


if __name__ == "__main__":
    app.run(main)
