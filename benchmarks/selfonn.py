"""The paper's Self-ONN against the same network in channels-last PyTorch.

    python benchmarks/selfonn.py [--data PASCAL] [--q 1,3,7] [--epochs 100]

Our training times are whole commands divided by their steps, so they include start-up, compiling,
selection, checkpoints and testing. PyTorch's are its bare, warm steps.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import torch
from absl import app, flags
from timing import best_seconds, run_command

import jaxrestore as jr
from jaxrestore.restore.threads import count_cores
from jaxrestore.study.tables import Table

DATA = flags.DEFINE_string(
    "data", None, "1,000 images of 60×60. By default, crops of a photograph."
)
ORDERS = flags.DEFINE_list("q", "1,2,3,4,5,6,7", "Orders to time.")
EPOCHS = flags.DEFINE_integer("epochs", 100, "Of each training command.")
PARTS = flags.DEFINE_list("parts", "training,inference", "What to time.")
WORKDIR = flags.DEFINE_string("workdir", None, "A new directory to keep the sweeps in.")
TORCH_STEPS = 200


class TorchSelfONN(torch.nn.Module):
    def __init__(self, params):
        super().__init__()
        self.order = len(params["layer_0"]["kernel"])
        self.layers = torch.nn.ModuleList()
        for layer in params.values():
            order, size, _, inputs, outputs = layer["kernel"].shape
            conv = torch.nn.Conv2d(order * inputs, outputs, size, padding=size // 2)
            weight = np.array(layer["kernel"]).transpose(4, 0, 3, 1, 2).reshape(conv.weight.shape)
            conv.weight.data, conv.bias.data = (
                torch.tensor(weight),
                torch.tensor(np.array(layer["bias"])),
            )
            self.layers.append(conv)
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        for layer in self.layers:
            if self.order > 1:
                powers = [x]
                for _ in range(self.order - 1):  # Faster than `**`.
                    powers.append(powers[-1] * x)
                x = torch.cat(powers, dim=1)
            x = torch.tanh(layer(x.contiguous(memory_format=torch.channels_last)))
        return x


def time_torch_step(params, threads, barrier=None):
    torch.set_num_threads(threads)
    network = TorchSelfONN(params)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9, fused=True)
    noisy, clean = torch.rand(2, 100, 1, 1, 60, 60) * 2 - 1
    times = []
    for _ in range(3):
        if barrier:
            barrier.wait()
        start = time.perf_counter()
        for step in range(TORCH_STEPS):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(network(noisy[step % 100]), clean[step % 100]).backward()
            optimizer.step()
        times.append((time.perf_counter() - start) / TORCH_STEPS)
    return min(times)


def time_command(*arguments):
    common = ["--model=selfonn", "--noise=impulse:0.4", f"--epochs={EPOCHS.value}"]
    return run_command(*arguments, *common)[0]


def training(models, directory):
    if DATA.value:
        images = np.stack(list(jr.load_images(DATA.value)))
    else:
        from jaxrestore.io.photographs import photograph

        corners = np.random.default_rng(0).integers(256, size=(1000, 2))
        images = np.stack([photograph()[y : y + 60, x : x + 60, :1] for y, x in corners])
    np.save(directory / "all.npy", images)
    np.save(directory / "fold.npy", images[:100])
    cores, steps, rows = count_cores(), 100 * EPOCHS.value, []
    context = multiprocessing.get_context("spawn")
    with context.Pool(cores) as pool, context.Manager() as manager:
        for q, model in models.items():
            threaded = time_torch_step(model.params, cores)
            jobs = [(model.params, 1, manager.Barrier(cores))] * cores
            per_core = np.mean(pool.starmap(time_torch_step, jobs, chunksize=1)) / cores
            sweep = time_command(
                "sweep",
                f"--q={q}",
                f"--data={directory / 'all.npy'}",
                "--folds=10",
                f"--workdir={WORKDIR.value or directory}",
            ) / (10 * steps)
            single = (
                time_command(
                    "train",
                    f"--q={q}",
                    f"--data={directory / 'fold.npy'}",
                    f"--workdir={directory / str(q)}",
                )
                / steps
            )
            times = [f"{1e3 * seconds:.2f}" for seconds in (threaded, per_core, sweep, single)]
            ratios = [
                f"{ratio:.1f}×" for ratio in (threaded / sweep, per_core / sweep, threaded / single)
            ]
            rows.append([q, *times, *ratios])
    header = ["Q", "PyTorch, ms", "PyTorch per core, ms", "sweep, ms", "train, ms"]
    return Table([*header, "sweep vs PyTorch", "sweep vs per core", "train vs PyTorch"], rows)


def inference(models, directory):
    torch.set_num_threads(count_cores())
    rows = []
    for q, model in models.items():
        network, cells = TorchSelfONN(model.params), []
        for shape in ((900, 60, 60), (1, 512, 512), (1, 2000, 3000)):
            images = np.random.default_rng(0).random(shape, np.float32)

            def in_torch(batch, images=images, network=network):
                with torch.inference_mode():
                    parts = torch.from_numpy(images)[:, None].split(batch)
                    return torch.cat([(network(2 * part - 1) + 1) / 2 for part in parts]).numpy()

            def in_jax(images=images, model=model):
                return jr.denoise(images, model, channel_axis=None)

            np.testing.assert_allclose(in_jax(), in_torch(16)[:, 0], atol=1e-4)
            batches = (1, 4, 16, 64) if len(images) > 1 else (1,)
            peer = min(best_seconds(lambda batch=batch: in_torch(batch)) for batch in batches)
            ours = best_seconds(in_jax)
            cells.append(f"{1e3 * ours:.0f} ms, {peer / ours:.1f}×")
        jr.save(model, directory / "model.safetensors")
        np.save(directory / "large.npy", images[0])
        files = [directory / "large.npy", "-o", directory / f"{q}.npy", "--model", directory]
        rows.append([q, *cells, f"{run_command('denoise', *files)[1]:.0f} MB"])
    return Table(["Q", "900 patches", "512×512", "2000×3000", "Peak memory"], rows)


def main(_):
    networks = {q: jr.SelfONN(q=q) for q in map(int, ORDERS.value)}
    image = np.zeros((1, 60, 60, 1), np.float32)
    models = {
        q: jr.Model.from_variables(network, jax.device_get(network.init(jax.random.key(0), image)))
        for q, network in networks.items()
    }
    with tempfile.TemporaryDirectory() as directory:
        for part in PARTS.value:
            print(
                {"training": training, "inference": inference}[part](
                    models, Path(directory)
                ).format_markdown(),
                flush=True,
            )


if __name__ == "__main__":
    app.run(main)
