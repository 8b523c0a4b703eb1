"""Every command's flags. Nothing here imports JAX, so that `--help` is instant."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from jaxrestore.cli.flagfiles import FlagParser, add_boolean_flag, parse_boolean
from jaxrestore.models import BUILTIN_NETWORKS, DEFAULT_NETWORK


def parse_sizes(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in text.lower().replace("×", "x").split("x"))


def parse_range(text: str) -> tuple[float, ...]:
    return tuple(float(part) for part in re.split(r"\.\.|,", text))


def parse_axis(text: str) -> int | str | None:
    names = {"auto": "auto", "none": None}
    return names[text.lower()] if text.lower() in names else int(text)


def _make_list_parser(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    """Return a parser of comma-separated values; for integers, 1..9 is a range too."""

    def parse_list(text: str) -> list[Any]:
        values: list[Any] = []
        for part in map(str.strip, text.split(",")):
            if not part:
                raise argparse.ArgumentTypeError(f"{text!r} has an empty value")
            if parse is not int or not (bounds := re.fullmatch(r"(\d{1,5})\.\.(\d{1,5})", part)):
                values.append(parse(part))
            elif int(bounds[1]) > int(bounds[2]):
                raise argparse.ArgumentTypeError(f"the range {part} must run from low to high")
            else:
                values += range(int(bounds[1]), int(bounds[2]) + 1)
        return values

    parse_list.__name__ = f"{parse.__name__} list"  # For argparse's message.
    return parse_list


_NOISE = "gaussian:25, gaussian:-5dB, impulse:0.4, speckle:5, poisson:30; a range 5..80; a+b"
_SOURCE = "a directory, an image stack, .npy, .npz or tfds:NAME[:SPLIT]"

# What `train` takes one value of and `sweep` a list of. The defaults are the model's.
_SETTINGS: dict[str, dict[str, tuple[Callable[[str], Any], str]]] = {
    "model": {
        "model": (
            str,
            f"{', '.join(BUILTIN_NETWORKS)}, or nets.py:MyNet (default {DEFAULT_NETWORK})",
        ),
        "q": (int, "order of the generative neurons, or of the Self-ONN that a CNN matches"),
        "depth": (int, "hidden layers of a Boltzmann machine, or encoder layers"),
        "patch": (int, "side of the training patches"),
        "channels": (int, "1 for grey, 3 for colour"),
        "widths": (parse_sizes, "neurons per layer or level, such as 6x10"),
        "kernel_sizes": (parse_sizes, "kernel side of each layer and the output, such as 11x7x3"),
        "residual": (parse_boolean, "add the output layer to the input"),
    },
    "training": {
        "noise": (str, _NOISE),
        "clip": (parse_boolean, "clip noisy values to the range"),
        "epochs": (int, "passes over the examples, in each stage"),
        "minutes": (float, "stop after this long"),
        "batch_size": (int, "examples per update"),
        "optimizer": (str, "sgd, adam, adamw, rmsprop or muon"),
        "learning_rate": (float, "initial rate"),
        "momentum": (float, "of sgd or rmsprop; for the others, the decay of the first moment"),
        "loss": (str, "l2, l1, charbonnier or log_l2"),
        "crops": (int, "random crops drawn per epoch, or 0 to cut the images into squares once"),
        "warmup_steps": (int, "steps over which the rate rises"),
        "linear_decay": (parse_boolean, "shrink the updates to zero at the end"),
        "max_gradient": (float, "limit on the gradient's norm, or 0 for none"),
        "init": (str, "a model file to start from, or none for random weights"),
        "seed": (int, "for weights, noise and order (default 0)"),
    },
    "settings of single models": {
        "dropout": (float, "fraction of hidden maps dropped in training"),
        "normalize": (parse_boolean, "standardise each pixel's hidden features"),
        "operator_sets": (parse_sizes, "operator set of each hidden layer, such as 9x9"),
        "stride": (int, "distance between patches when denoising"),
        "hidden_factor": (int, "hidden units per value in a patch"),
        "train_patches": (int, "patches drawn from the training images"),
        "wiener_padding": (str, "edge, or the paper's black"),
        "iterations": (int, "mean-field iterations when denoising"),
        "min_variance": (float, "floor of the learned variance"),
        "input_scale": (float, "multiplies patches when denoising"),
        "upper_loss": (str, "squared or cross_entropy, for pretraining upper layers"),
        "blocks": (parse_sizes, "residual blocks per level, such as 3x3"),
        "neuron": (str, "gated, relu or generative"),
    },
}


def build_parser() -> FlagParser:
    parser = FlagParser(prog="jaxrestore", description="Severe image denoising in JAX.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> FlagParser:
        # Flags that are left out stay out, so that each default is written once, in the library.
        return commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )

    demo = add_command("demo", "remove severe noises from a photograph and a video")
    demo.add_argument("--output", metavar="DIR", help="where to save the picture (default demo)")

    denoise = add_command(
        "denoise", "clean image files or directories, keeping formats and metadata"
    )
    denoise.add_argument("inputs", nargs="+", metavar="IN", help="files or directories")
    denoise.add_argument("-o", "--output", required=True, metavar="OUT", help="a file or directory")
    _add_model_file(denoise)
    add_boolean_flag(
        denoise, "overwrite", "replace outputs that jaxrestore did not write, or that changed"
    )
    add_boolean_flag(denoise, "compare", "also picture what was removed")
    denoise.add_argument(
        "--strength", type=float, help="fraction of the noise to remove (default 1)"
    )
    denoise.add_argument("--mask", metavar="FILE", help="an image that is 0 where pixels must stay")
    denoise.add_argument("--dtype", help="of the output, such as float32 (default: the input's)")
    _add_reading(denoise)
    _add_stack_axis(denoise)

    train = add_command("train", "train a model; the same command resumes")
    _add_training(train, swept=False)
    train.add_argument("--targets", help="the clean counterparts of noisy --data, matched by name")
    train.add_argument("--validation_targets", help="the counterparts of noisy --validation_data")
    _add_stack_axis(train)
    add_boolean_flag(train, "self_supervised", "learn from noisy --data alone")
    train.add_argument(
        "--search",
        type=_make_list_parser(int),
        nargs="?",
        const=[],
        metavar="SETS",
        help="first choose operator sets among these (default 0..27)",
    )
    train.add_argument("--search_epochs", type=int, help="of each trial run (default 80)")

    evaluate = add_command("evaluate", "score a model on synthetic noise or on pairs")
    _add_model_file(evaluate)
    evaluate.add_argument("--data", required=True, help=_SOURCE)
    evaluate.add_argument("--noise", help=f"{_NOISE} (default: the model's own)")
    evaluate.add_argument("--targets", help="the clean counterparts of noisy --data")
    add_boolean_flag(evaluate, "clip", "clip noisy values (default: as in training)")
    add_boolean_flag(evaluate, "grey", "turn colour images grey first")
    evaluate.add_argument("--seed", type=int, help="for the noise (default 0)")
    add_boolean_flag(evaluate, "json", "print one JSON object")
    _add_reading(evaluate)
    _add_stack_axis(evaluate)

    sweep = add_command("sweep", "train and test every combination of comma-separated settings")
    _add_training(sweep, swept=True)
    sweep.add_argument(
        "--folds", type=int, help="train on one of this many parts, test on the rest"
    )
    sweep.add_argument(
        "--fold", type=_make_list_parser(int), help="which parts to run (default all)"
    )
    sweep.add_argument("--test", type=_make_list_parser(str), help="more clean test sets")

    report = add_command("report", "write tables and figures for a sweep or a run")
    report.add_argument("workdir", metavar="RUN")
    report.add_argument("--output", metavar="DIR", help="where to write (default RUN/report)")
    report.add_argument("--data", help="clean images for the sample restorations")
    _add_module(report)
    _add_reading(report)

    info = add_command("info", "describe a model file, an image's noise, or this installation")
    info.add_argument("model", nargs="?", metavar="FILE", default=None)
    _add_module(info)
    add_boolean_flag(info, "json", "print one JSON object")
    return parser


def _add_model_file(parser: FlagParser) -> None:
    parser.add_argument("--model", metavar="FILE", default=None, help="default: the bundled model")
    _add_module(parser)


def _add_module(parser: FlagParser) -> None:
    parser.add_argument("--module", metavar="FILE.py:CLASS", help="your own network, for its model")


def _add_stack_axis(parser: FlagParser) -> None:
    parser.add_argument(
        "--stack_axis",
        help="the axis of neighbouring planes: auto (default), none, z, t or a number",
    )


def _add_reading(parser: FlagParser) -> None:
    parser.add_argument(
        "--data_range", type=parse_range, help="white, or as --data_range=BLACK..WHITE"
    )
    parser.add_argument("--channel_axis", type=parse_axis, help="of .npy arrays: a number, or none")


def _add_training(parser: FlagParser, swept: bool) -> None:
    parser.add_argument("--data", required=True, help=_SOURCE)
    parser.add_argument(
        "--workdir", required=True, metavar="RUN", help="for results and checkpoints"
    )
    parser.add_argument("--validation_data", help="images on which the best epoch is chosen")
    _add_reading(parser)
    add_boolean_flag(parser, "tensorboard", "stream metrics to RUN")
    for title, settings in _SETTINGS.items():
        group = parser.add_argument_group(title)
        for name, (parse, summary) in settings.items():
            parse_flag = _make_list_parser(parse) if swept else parse
            if parse is parse_boolean:
                add_boolean_flag(group, name, summary, parse_flag)
            else:
                group.add_argument(f"--{name}", type=parse_flag, help=summary)
    hosts = parser.add_argument_group("several hosts")
    add_boolean_flag(hosts, "distributed", "join a Slurm, MPI or TPU job")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the first host, if by hand")
    hosts.add_argument("--processes", type=int, help="how many there are, if by hand")
    hosts.add_argument("--process_id", type=int, help="this one's number, if by hand")
