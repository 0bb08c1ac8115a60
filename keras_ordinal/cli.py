"""The `keras-ordinal` command."""

import argparse
import ctypes
import functools
import json
import logging
import platform
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import keras

import keras_ordinal
from keras_ordinal import plots, templates
from keras_ordinal.experiments.arms import load_model
from keras_ordinal.experiments.data.preprocessing import SCALINGS
from keras_ordinal.experiments.data.splits import digest
from keras_ordinal.experiments.paired import PRECISIONS
from keras_ordinal.experiments.papers import reproduction
from keras_ordinal.experiments.recipes import CATALOG
from keras_ordinal.experiments.results import report
from keras_ordinal.experiments.results.run import ERRORS
from keras_ordinal.experiments.rivals import RIVAL_ARMS
from keras_ordinal.experiments.study import DEFAULT_SEEDS, compare
from keras_ordinal.experiments.suite import reproduction as suite
from keras_ordinal.experiments.suite.tasks import TASKS
from keras_ordinal.models import POOLINGS
from keras_ordinal.ops.mixed import FORMS

_RESULTS = Path("keras-ordinal-results")
_MALLOC_OPTIONS = {-1: 2**27, -2: 2**26, -3: 2**25}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    logging.getLogger("tensorflow").setLevel("ERROR")
    # Keras would repeat this for each copy of the model, and the report says it once.
    warnings.filterwarnings("ignore", r"Layer .* GlobalMaxPooling1D\) was passed .* a mask")
    _keep_freed_memory()
    try:
        arguments.pop("command")(**arguments)
    except (MemoryError, OSError, ValueError, _device_error()) as error:
        print("keras-ordinal: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from what was saved.", file=sys.stderr)
        return 130
    return 0


def _keep_freed_memory() -> None:
    """glibc would hand TensorFlow's buffers back after each step, which can cost a third of it."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def _device_error() -> type[Exception]:
    """Return what the backend raises when, say, the GPU runs out of memory."""
    if keras.backend.backend() == "tensorflow":
        return sys.modules["tensorflow"].errors.OpError
    return RuntimeError


def _compare(seeds: int, first_seed: int, out: Path | None, **options: Any) -> None:
    name_folder = functools.partial(_folder_for, out)
    chosen = range(first_seed, first_seed + seeds) if seeds > 0 else seeds
    comparison = compare(seeds=chosen, out=name_folder, **options)
    kept = f", ordinal-seed{first_seed}.keras" * options["keep"]
    print(
        f"{comparison}\n\nWrote summary.json{kept} and the pictures to",
        name_folder(comparison.settings),
    )


def _folder_for(out: Path | None, settings: dict[str, Any]) -> Path:
    """By default, name the folder after the settings, so that no others ever meet its results."""
    words = [settings[key]["name"] for key in ("model", "data")]
    words.append(digest(json.dumps(settings, sort_keys=True).encode())[:6])
    return out or _RESULTS / re.sub(r"[^\w-]", "_", "-".join(word[:40] for word in words))


def _inspect(file: Path, out: Path | None) -> None:
    kernels = templates.kernels(load_model(file))
    if not kernels:
        raise ValueError(f"{file} has no ordinal layer. `compare --keep` makes a model with some.")
    table = report.kernel_table(kernels)
    out = out or _RESULTS / f"inspect-{file.stem}-{digest(*kernels.values())[:6]}"
    if (out / "study.json").exists():
        raise FileExistsError(f"{out} holds a study's pictures. Choose another folder.")
    out.mkdir(parents=True, exist_ok=True)
    for name, figure in plots.kernel_figures(kernels).items():
        figure.savefig(out / f"{name}.png", dpi=110)
    print(f"{table}\n\nWrote the pictures to {out}")


def _reproduce(study: str, out: Path | None, tasks: list[str] | None, **options: Any) -> None:
    if study == "suite":
        if fixed := [name for name in ("epochs", "precision", "estimate") if options.pop(name)]:
            raise ValueError(f"The suite takes no --{fixed[0]}. It runs for hours on a CPU.")
        out = out or _RESULTS / "suite"
        print(f"\n{suite.reproduce(out, tasks, **options)}\n\nThe runs are in {out}")
    elif tasks:
        raise ValueError(f"--tasks is for the suite. Received: {study}")
    else:
        _reproduce_paper(study, out or _RESULTS / "papers", **options)


def _reproduce_paper(study: str, out: Path, estimate: bool, **scale: Any) -> None:
    def announce(seconds: float) -> None:
        units = [(2 * 86400, "days", 86400), (7200, "hours", 3600), (120, "minutes", 60)]
        unit, size = next(((u, s) for least, u, s in units if seconds > least), ("seconds", 1))
        print(f"{reproduction.ABOUT[study]}\nAbout {seconds / size:.0f} {unit} to go.", flush=True)
        if estimate:
            raise SystemExit

    tables = reproduction.reproduce(study, out, announce=announce, **scale)
    print(f"\n{tables}\n\nThe results and pictures are in {out}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="keras-ordinal", description=keras_ordinal.__doc__)
    parser.add_argument("--version", action="version", version=keras_ordinal.__version__)
    commands = parser.add_subparsers(required=True, title="commands")

    def command(name: str, function: Any, about: str, **options: Any) -> Any:
        subparser = commands.add_parser(name, help=about, description=about, **options)
        subparser.set_defaults(command=function)
        return subparser.add_argument

    def add_scale(add: Any, seeds: int | None) -> None:
        default = seeds or "the paper's"
        add(
            "--seeds",
            type=int,
            default=seeds,
            metavar="N",
            help=f"runs an arm (default: {default})",
        )
        add("--first-seed", type=int, default=0, metavar="N", help="to share seeds among machines")
        add("--epochs", type=int, metavar="N", help="default: those of the model's recipe")
        add("--precision", choices=PRECISIONS, help="faster on most GPUs (default: the model's)")

    about = "Train one network with classic and with ordinal pooling, and compare them."
    add = command("compare", _compare, about, epilog=f"Model names: {', '.join(CATALOG)}.")
    add("--model", default="baseline2", help="a .keras file or a name (default: baseline2)")
    sources = "a folder of images, an .npz file or a data set's name"
    add("--data", default="sample", help=f"{sources} (default: 5,000 bundled MNIST images)")
    scalings = "; ".join(f"{name}: {meaning}" for name, (meaning, _) in SCALINGS.items())
    add("--scaling", choices=SCALINGS, help=f"how the model wants pixels. {scalings}")
    add(
        "--layers",
        nargs="+",
        metavar="NAME",
        help="the poolings to convert, or models that hold them",
    )
    add("--form", choices=FORMS, default="full", help="of ordinal pooling (default: full)")
    add("--pooling", choices=POOLINGS, help="for a name, the classic arm's pooling")
    add_scale(add, seeds=DEFAULT_SEEDS)
    add("--learning-rate", type=float, metavar="RATE", help="default for a file: 0.0001")
    add("--batch-size", type=int, metavar="N", help="default for a file: 32")
    add("--image-size", type=int, nargs=2, metavar=("H", "W"), help="default: the model's")
    add("--from-scratch", action="store_true", help="draw a file's trainable weights anew")
    add("--rivals", nargs="+", default=[], choices=RIVAL_ARMS, help="more poolings to train")
    metrics = f"loss, a compiled metric or a classifier's {', '.join(ERRORS)}"
    add("--metric", metavar="NAME", help=f"what the verdict is about: {metrics}")
    add("--keep", action="store_true", help="save the first seed's ordinal model")
    add("--out", type=Path, metavar="DIR", help=f"default: a folder in {_RESULTS}/")

    add = command("inspect", _inspect, "Show what a saved model's poolings have learned.")
    add("file", type=Path, help="a .keras file")
    add("--out", type=Path, metavar="DIR", help=f"default: a folder in {_RESULTS}/")

    studies = {"suite": suite.ABOUT} | reproduction.ABOUT
    listing = "\n".join(f"  {name:15}{about}" for name, about in studies.items())
    as_written = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    about = "Run our suite of tasks, or a table or a figure of the papers."
    add = command("reproduce", _reproduce, about, epilog=f"studies:\n{listing}", **as_written)
    add("study", choices=studies, metavar="STUDY", help="one of those below")
    add("--tasks", nargs="+", choices=TASKS, help="a part of the suite")
    add_scale(add, seeds=None)
    add(
        "--data-dir", type=Path, metavar="DIR", help="holds mnist.npz and so on; else they download"
    )
    add("--estimate", action="store_true", help="only say how long it would take")
    add("--out", type=Path, metavar="DIR", help=f"default: a folder in {_RESULTS}/")
    return parser
