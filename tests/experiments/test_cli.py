import dataclasses
import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from packaging.version import Version
from PIL import Image

import keras_ordinal as ko
from keras_ordinal.experiments import Comparison, arms
from keras_ordinal.experiments.papers import studies
from tests.experiments.helpers import FEW, SMALL, tiny
from tests.helpers import BACKEND, ROOT

opens_files = pytest.mark.skipif(
    Version(keras.version()) < arms.OLDEST_SAFE_KERAS, reason="unsafe there"
)


@pytest.fixture
def files(tmp_path):
    tiny(classes=2).save(tmp_path / "my model.keras")
    for i, pixels in enumerate(FEW[0][0][:20]):
        (tmp_path / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[..., 0]).save(tmp_path / "photos" / "ab"[i % 2] / f"{i}.JPG")
    np.savez(tmp_path / "few.npz", x_train=FEW[0][0], y_train=FEW[0][1])
    return tmp_path


@opens_files
@pytest.mark.slow
def test_from_a_file_and_a_folder_to_a_kept_model(files, command):
    options = ["--scaling=unit", "--seeds=1", "--epochs=1", "--keep", "--metric=loss"]
    status, printed, early = command("compare", "--model=my model.keras", "--data=photos", *options)
    (kept,) = files.rglob("ordinal-seed0.keras")
    found = json.loads(kept.with_name("summary.json").read_text())["arms"]
    assert status == 0
    for words in ("16 training and 4 test", "scaled 0 to 1", "'a' 8, 'b' 8"):
        assert words in early
    assert [*found] == ["untouched", "classic", "ordinal"]
    assert all(f"{arm['test_loss'][0]:#.4g}" in printed for arm in found.values())
    status, printed, _ = command("inspect", kept, "--out=pictures")
    assert status == 0
    assert "w1 100%" in printed
    assert len([*files.glob("pictures/*.png")]) == 2


@opens_files
@pytest.mark.parametrize(
    ("arguments", "cut", "message"),
    [
        (["compare", "--data=empty"], None, "one folder of images a class"),
        (["compare", "--data=photos"], "photos/a/0.JPG", "0.JPG"),
        (["compare", "--data=few.npz"], "few.npz", "cut short"),
        (["compare", "--data=absent.npz"], None, "no file or folder"),
        (["compare", "--model=my model.keras"], "my model.keras", "cut short"),
        (["compare", "--model=my model.keras", "--data=photos"], None, "--scaling"),
        (["compare", "--model=my model.keras", "--data=few.npz"], None, "10 classes"),
        (["compare", "--model=basline"], None, "baseline2"),
        (["compare", "--model=lenet5", "--data=few.npz", "--layers=conv_1"], None, "pooling_1"),
        (["compare", "--seeds=0"], None, "`seeds`"),
        (["inspect", "my model.keras"], None, "no ordinal layer"),
        (["inspect", "few.npz"], None, "must be a .keras file"),
    ],
)
def test_bad_input_gets_one_line(arguments, cut, message, files, command):
    (files / "empty").mkdir()
    if cut:
        (files / cut).write_bytes((files / cut).read_bytes()[:-100])
    status, printed, errors = command(*arguments)
    (line,) = errors.splitlines()
    assert (status, printed) == (1, "")
    assert message in line
    assert not (files / "keras-ordinal-results").exists()


def test_no_code_runs_from_a_file(tmp_path, command):
    trap = keras.layers.Lambda(lambda x: (open("ran", "w").close(), x)[1])
    keras.Sequential([keras.Input((4, 1)), trap]).save("trap.keras")
    (tmp_path / "ran").unlink()

    class Trap:
        def __reduce__(self):
            return open, ("ran", "w")

    np.savez("trap.npz", x_train=np.array([Trap()]), y_train=[0])
    assert command("inspect", "trap.keras")[0] == command("compare", "--data=trap.npz")[0] == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_reproduce_estimates_runs_and_resumes(command, monkeypatch, tmp_path):
    (x, y), (x_test, y_test), table1 = *SMALL, studies.STUDIES["table1"]
    np.savez("mnist.npz", x_train=x[..., 0], y_train=y, x_test=x_test[..., 0], y_test=y_test)
    monkeypatch.setitem(
        studies.STUDIES, "table1", dataclasses.replace(table1, cells=table1.cells[4:5])
    )
    arguments = ["reproduce", "table1", "--seeds=2", "--epochs=1", "--out=out", "--data-dir=."]
    first, second = command(*arguments)[1], command(*arguments)[1]
    assert "About 0 seconds" in second
    assert first.split("\n\n")[1:] == second.split("\n\n")[1:]
    comparison = Comparison.load(tmp_path / "out" / "lenet5-mnist-average-1epochs")
    for expected in (comparison.difference().text(), "0.79 → 0.75", "-8% / -25%"):
        assert expected in first


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/stored/study_*")), ids=lambda p: p.name)
def test_a_stored_study_opens_whole(folder):
    saved, found = json.loads((folder / "summary.json").read_text()), Comparison.load(folder)
    for key in ("arms", "settings", "seeds", "templates", "moved", "notes"):
        assert found.summary()[key] == saved[key]
    assert "untouched" in str(found)
    for arm in Comparison.load(folder, "loss").summary()["arms"].values():
        assert arm["test_loss"] == pytest.approx([run["val_loss"][-1] for run in arm["history"]])


def test_the_papers_studies_open_whole():
    paths = [*ROOT.glob("results/papers/*/summary.json")]
    assert len(paths) > 10
    for path in paths:
        found = Comparison.load(path.parent).summary()
        assert found["arms"] == json.loads(path.read_text())["arms"]


def test_an_old_keras_opens_no_model_file(files, monkeypatch):
    monkeypatch.setattr(keras, "version", lambda: "3.14.1")
    with pytest.raises(ValueError, match=r"Install Keras 3\.15"):
        arms.load_model(files / "my model.keras")


@pytest.mark.slow
def test_the_command_runs_on_the_only_backend_installed(tmp_path):
    others = {"tensorflow", "jax", "torch", "tensorflow_datasets"} - {BACKEND}
    start = f"""
import sys
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in {others} else find(name, *more)
import keras_ordinal_launcher

sys.exit(keras_ordinal_launcher.main())
"""
    np.savez(tmp_path / "few.npz", x_train=SMALL[0][0], y_train=SMALL[0][1])
    environment = os.environ | {"PYTHONPATH": str(ROOT), "KERAS_HOME": str(tmp_path / "keras")}
    environment.pop("KERAS_BACKEND", None)
    arguments = ["compare", "--data=few.npz", "--seeds=1", "--epochs=1", "--model=lenet5"]
    arguments += ["--pooling=max", "--form=mixed"]
    done = subprocess.run(
        [sys.executable, "-c", start, *arguments],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    *understood, progress = done.stderr.splitlines()
    assert "100%" in progress
    assert all(line in done.stdout for line in understood)
    (path,) = tmp_path.rglob("summary.json")
    summary = json.loads(path.read_text())
    assert (summary["settings"]["backend"], summary["settings"]["form"]) == (BACKEND, "mixed")
    assert all(f"{arm['test_error'][0]:.2%}" in done.stdout for arm in summary["arms"].values())


def test_the_version(command, capsys):
    with pytest.raises(SystemExit):
        command("--version")
    assert capsys.readouterr().out.strip() == ko.__version__
