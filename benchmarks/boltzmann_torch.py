"""PyTorch peers for boltzmann.py: the same updates and the same pipeline, written plainly.

Each `*_step` takes a batch and returns a function that makes one update on it.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from learnergy.models.gaussian import VarianceGaussianRBM
from torch import Tensor

Step = Callable[[], None]


class Machine:
    """A Gaussian-Bernoulli machine of any depth, with hand-written gradients."""

    def __init__(self, pixels: int, hidden: int, depth: int) -> None:
        self.depth = depth
        self.weights = [0.01 * torch.randn(n, hidden) for n in [pixels] + [hidden] * (depth - 1)]
        self.biases = [torch.zeros(n) for n in [pixels] + [hidden] * depth]
        self.log_variance = torch.zeros(())
        self.odd, self.even = range(1, depth + 1, 2), range(2, depth + 1, 2)

    def variance(self, beta: float | Tensor = 1.0) -> Tensor:
        return beta * self.log_variance.exp() + (1 - beta)

    def others(self, layers: list[Tensor], layer: int) -> Tensor:
        """Return a layer's bias plus its input from hidden layers."""
        total = self.biases[layer]
        if layer > 1:
            total = torch.addmm(total, layers[layer - 1], self.weights[layer - 1])
        if layer < self.depth:
            total = torch.addmm(total, layers[layer + 1], self.weights[layer].T)
        return total

    def mean_field(self, visible: Tensor, iterations: int) -> list[Tensor]:
        drive = (visible / self.variance()) @ self.weights[0]
        layers = [visible]
        for layer in range(1, self.depth + 1):
            below = drive if layer == 1 else layers[-1] @ self.weights[layer - 1]
            factor = 2 if layer < self.depth else 1
            layers.append(torch.add(self.biases[layer], below, alpha=factor).sigmoid_())
        for _ in range(iterations if self.depth > 1 else 0):
            for layer in [*self.even, *self.odd]:
                total = self.others(layers, layer)
                layers[layer] = (total.add_(drive) if layer == 1 else total).sigmoid_()
        return layers

    def draw(self, layers: list[Tensor], beta: Tensor | None = None) -> None:
        for layer in self.odd:
            layers[layer] = bernoulli(layers[layer])
        for layer in self.even:
            total = self.others(layers, layer)
            layers[layer] = bernoulli((total if beta is None else beta * total).sigmoid_())
        mean = torch.addmm(self.biases[0], layers[1], self.weights[0].T)
        mean, variance = (
            (mean, self.variance()) if beta is None else (beta * mean, self.variance(beta))
        )
        layers[0] = mean + variance.sqrt() * torch.randn_like(mean)

    def sweep(self, layers: list[Tensor]) -> None:
        self.draw(layers)
        for layer in self.odd:
            total = self.others(layers, layer)
            if layer == 1:
                total = torch.addmm(total, layers[0] / self.variance(), self.weights[0])
            layers[layer] = total.sigmoid_()

    def learn(self, data: list[Tensor], model: list[Tensor], rate: float) -> None:
        variance, count = self.variance(), len(data[0])
        squares = (data[0] - self.biases[0]).square() - (model[0] - self.biases[0]).square()
        data, model = ([layers[0] / variance, *layers[1:]] for layers in (data, model))
        for layer, weight in enumerate(self.weights):
            pairs = (data[layer].T @ data[layer + 1]).addmm_(
                model[layer].T, model[layer + 1], alpha=-1
            )
            if layer == 0:
                slope = squares.sum() / (2 * variance) - torch.dot(weight.ravel(), pairs.ravel())
                self.log_variance += rate / count / len(weight) * slope
            weight.add_(pairs, alpha=rate / count)
        for bias, positive, negative in zip(self.biases, data, model, strict=True):
            bias.add_(positive.sum(0) - negative.sum(0), alpha=rate / count)

    def reconstruct(self, patches: Tensor) -> Tensor:
        return torch.addmm(self.biases[0], self.mean_field(patches, 5)[1], self.weights[0].T)


def bernoulli(probabilities: Tensor) -> Tensor:
    # Faster on CPU than torch.bernoulli.
    return torch.rand_like(probabilities).lt_(probabilities)


def pcd_step(batch: Tensor, hidden: int, rate: float) -> Step:
    machine = Machine(batch.shape[1], hidden, 1)
    chains = machine.mean_field(batch, 0)

    def step() -> None:
        machine.sweep(chains)
        machine.learn(machine.mean_field(batch, 0), chains, rate)

    return step


def learnergy_step(batch: Tensor, hidden: int, rate: float) -> Step:
    """Return the update of learnergy's `fit`, on persistent chains and without its metrics."""
    model = VarianceGaussianRBM(batch.shape[1], hidden, learning_rate=rate)
    chains = batch.clone()

    def step() -> None:
        with torch.no_grad():
            chains.copy_(model.visible_sampling(model.hidden_sampling(chains)[1])[1])
        model.optimizer.zero_grad()
        (model.energy(batch).mean() - model.energy(chains).mean()).backward()
        model.optimizer.step()

    return step


def gdbm_step(batch: Tensor, hidden: int, rate: float, depth: int) -> Step:
    """Return a fine-tuning update: ten mean-field iterations and CAST."""
    machine = Machine(batch.shape[1], hidden, depth)
    slow, fast = machine.mean_field(batch, 10), machine.mean_field(batch, 10)
    betas, log_weights = torch.linspace(1, 0.9, 52), torch.zeros(len(batch), 52)
    level, age = torch.zeros(2, len(batch), 1, dtype=torch.long)

    def step() -> None:
        machine.sweep(slow)
        machine.draw(fast, betas[level])
        drive = fast[0] @ machine.weights[0]
        others = {layer: machine.others(fast, layer) for layer in machine.odd}
        biased = sum(fast[layer] @ machine.biases[layer][:, None] for layer in machine.even)

        def total(layer: int, beta: Tensor) -> Tensor:
            return beta * (
                others[layer] + drive / machine.variance(beta) if layer == 1 else others[layer]
            )

        def cost(at: Tensor) -> Tensor:
            beta = betas[at]
            squares = (fast[0] - beta * machine.biases[0]).square().sum(1, keepdim=True)
            summed = sum(F.softplus(total(k, beta)).sum(1, keepdim=True) for k in machine.odd)
            energy = squares / (2 * machine.variance(beta)) - beta * biased - summed
            return energy + log_weights.gather(1, at)

        proposal = (level + 2 * torch.randint_like(level, 2) - 1).clamp_(0, 51)
        accept = torch.rand(level.shape).log_() < cost(level) - cost(proposal)
        level.copy_(torch.where(accept, proposal, level))
        for layer in machine.odd:
            fast[layer] = total(layer, betas[level]).sigmoid_()
        log_weights.scatter_add_(1, level, torch.full(level.shape, math.log(11)))
        log_weights.sub_(log_weights.amin(1, keepdim=True))
        swap = (level == 0) & (age.add_(1) >= 50)
        age.masked_fill_(swap, 0)
        for layer, (one, other) in enumerate(zip(slow, fast, strict=True)):
            slow[layer], fast[layer] = torch.where(swap, other, one), torch.where(swap, one, other)
        machine.learn(machine.mean_field(batch, 10), slow, rate)

    return step


def dae_step(batch: Tensor, hidden: int, rate: float) -> Step:
    weight = (0.01 * torch.randn(batch.shape[1], hidden)).requires_grad_()
    output_bias = torch.zeros(batch.shape[1], requires_grad=True)
    hidden_bias = torch.full((hidden,), -2.2, requires_grad=True)
    optimizer = torch.optim.SGD([weight, output_bias, hidden_bias], rate)

    def step() -> None:
        corrupted = (batch + 0.1 * torch.randn_like(batch)) * (torch.rand_like(batch) < 0.8)
        code = torch.addmm(hidden_bias, corrupted, weight).sigmoid()
        error = F.mse_loss(torch.addmm(output_bias, code, weight.T), batch, reduction="sum")
        optimizer.zero_grad()
        ((error + 0.1 * (0.1 - code).square().sum()) / (2 * len(batch))).backward()
        optimizer.step()

    return step


def denoise(image: Tensor, machine: Machine, size: int) -> Tensor:
    """Run the whole blind pipeline on an (H, W) image, 4,096 patches at a time."""
    x = image[None, None]
    mean = F.avg_pool2d(x, 3, 1, 1)
    variance = F.avg_pool2d(x * x, 3, 1, 1) - mean * mean
    noise = variance.mean()
    x = mean + (variance - noise).clamp(min=0) / variance.maximum(noise) * (x - mean)
    patches = F.unfold(x, size)[0]
    deviation, mean = torch.std_mean(patches, dim=1, correction=0)
    for chunk in patches.T.split(4096):
        chunk.copy_(machine.reconstruct((chunk - mean) / deviation) * deviation + mean)
    down, across = (
        F.conv1d(torch.ones(1, n - size + 1), torch.ones(1, 1, size), padding=size - 1)
        for n in image.shape
    )
    return F.fold(patches, image.shape, size)[0] / (down.T * across)
