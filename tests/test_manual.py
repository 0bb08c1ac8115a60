"""The examples of the README, the docs and the notebooks run, and the docs' tables are current."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.helpers import ROOT, only_on, run_python

pytestmark = only_on("tensorflow")
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# What a page tells the reader to run next, at a small size.
NEXT_STEPS = {
    "models.md": """
images = keras.random.randint((4, 32, 32, 3), 0, 256).numpy().astype("uint8"), keras.ops.arange(4)
kernel = ko.ordinal_layers(train(images, images, epochs=2))[0].rank_weights.numpy()
assert 0 < abs(kernel - 0.25).max() < 0.25
"""
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path):
    start, end = "import os, sys; os.chdir(sys.argv[1])", NEXT_STEPS.get(page.name, "")
    run_python("\n".join([start, *blocks(page, "python"), end]), tmp_path)


def test_commands_parse():
    from keras_ordinal import cli

    text = "".join(block for page in PAGES for block in blocks(page, "sh"))
    commands = re.findall(r"keras-ordinal ((?:compare|inspect|reproduce)(?! --help).*)", text)
    assert len(commands) > 5
    for command in commands:
        cli._parser().parse_args(shlex.split(command, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_generated_tables_are_current():
    subprocess.run([sys.executable, "-m", "scripts.docs", "--check"], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebooks_run_and_show_pictures(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=1200)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 2
