import pytest

from keras_ordinal import cli
from keras_ordinal.conversion.replacement import replacement
from tests.helpers import BACKEND


@pytest.fixture
def frozen_kernels(monkeypatch):
    """With its kernels frozen, the ordinal arm must retrace the classic one exactly."""

    def frozen(*arguments, **options):
        layer = replacement(*arguments, **options)
        layer.trainable = False
        return layer

    monkeypatch.setattr("keras_ordinal.experiments.arms.replacement", frozen)
    monkeypatch.setattr("keras_ordinal.experiments.recipes.RECOMMENDED_START", "max")


@pytest.fixture
def command(monkeypatch, tmp_path, capsys):
    """Run the command line in this process, in an empty folder. Return its status and output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = cli.main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def _quick_pictures(request, monkeypatch):
    """Drawing a study's pictures takes seconds, so only the slow test from files does."""
    if not (request.node.get_closest_marker("slow") and "files" in request.fixturenames):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


@pytest.fixture(autouse=True, scope="package")
def _quick_compiling():
    """These tests take few steps, so on JAX most of their time would go into optimizing them."""
    if BACKEND != "jax":
        yield
        return
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
