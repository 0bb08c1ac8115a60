import ast

from tests.helpers import ROOT

ORDER = ["data", "rivals", "recipes", "task", "arms", "training", "paired"]
ORDER += ["results", "study", "papers", "suite"]


def test_a_module_imports_only_from_those_before_it():
    folder, package = ROOT / "keras_ordinal" / "experiments", "keras_ordinal.experiments."
    for path in {*folder.rglob("*.py")} - {folder / "__init__.py"}:
        own = path.relative_to(folder).parts[0].removesuffix(".py")
        imports = [
            n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)
        ]
        names = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
        used = {name.split(".")[2] for name in names if name.startswith(package)}
        assert used <= {*ORDER[: ORDER.index(own) + 1]}, path
