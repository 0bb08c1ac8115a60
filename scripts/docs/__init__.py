"""Fills the docs' tables from `results/` and from the docstrings: python -m scripts.docs"""

from pathlib import Path

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"
