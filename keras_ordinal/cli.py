"""The `keras-ordinal` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

import keras_ordinal
from keras_ordinal.experiments.catalog import CATALOG
from keras_ordinal.experiments.pairing import compare
from keras_ordinal.models import POOLINGS


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # TensorFlow takes one graph for each model to be needless retracing, and warns.
    tf.get_logger().setLevel("ERROR")
    # On a GPU, a seed gives the same numbers twice only with this.
    tf.config.experimental.enable_op_determinism()
    out = arguments.out or _default_folder(arguments)
    try:
        comparison = compare(
            arguments.model,
            arguments.data,
            seeds=arguments.seeds,
            epochs=arguments.epochs,
            pooling=arguments.pooling,
            out=out,
        )
    except (OSError, ValueError) as error:
        print(f"keras-ordinal: error: {error}", file=sys.stderr)
        return 1
    print(f"{comparison}\n\nWrote summary.json and the pictures to {out}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="keras-ordinal", description=keras_ordinal.__doc__)
    parser.add_argument("--version", action="version", version=keras_ordinal.__version__)
    about = "Train one network with classic, max and ordinal pooling, and compare their errors."
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("compare", help=about, description=about).add_argument
    add(
        "--model",
        default="baseline2",
        metavar="NAME",
        help=f"{', '.join(CATALOG)} (default: baseline2)",
    )
    add(
        "--pooling",
        choices=POOLINGS,
        help="where ordinal pooling starts (default: the model's own)",
    )
    add(
        "--data",
        default="sample",
        help="a tensorflow-datasets name (default: 5,000 bundled MNIST images)",
    )
    add("--seeds", type=int, default=3, metavar="N", help="runs of each arm (default: 3)")
    add("--epochs", type=int, metavar="N", help="default: those of the model's recipe")
    add("--out", type=Path, metavar="DIR", help="default: a folder in keras-ordinal-results/")
    return parser


def _default_folder(arguments: argparse.Namespace) -> Path:
    """Name the folder after the settings, so that other settings never meet its results."""
    words = [arguments.model, arguments.data, arguments.pooling, f"{arguments.seeds}seeds"]
    words.append(arguments.epochs and f"{arguments.epochs}epochs")
    return Path("keras-ordinal-results", re.sub(r"[^\w-]", "_", "-".join(filter(None, words))))
