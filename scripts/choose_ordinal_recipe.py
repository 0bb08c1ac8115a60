"""Try ways to train ordinal pooling, on the suite's validation sets alone.

python -m scripts.choose_ordinal_recipe [DATA_DIR]
"""

import sys
from pathlib import Path

from keras_ordinal.experiments.suite.arms import Ordinal
from keras_ordinal.experiments.suite.reproduction import open_task

FOLDER = Path(__file__).parents[1] / "results" / "suite"
TASKS = ("text", "features", "speech", "mnist")
# Each candidate, and its tasks. Only promising ones went on to the slower tasks.
TRIALS = {
    Ordinal("full", "mixed", 1): TASKS,
    Ordinal("full", "mixed", 0.1): TASKS[:3],
    Ordinal("full", "mixed", 3): ("text", "features", "mnist"),
    Ordinal("full", "mixed", 10): TASKS,
    Ordinal("full", "mixed", 10, smoothing=1): TASKS[:2],
    Ordinal("full", "mixed", 10, sharing=1): TASKS[:2],
    Ordinal("full", "average", 0.1): TASKS[:3],
    Ordinal("full", "average", 1): TASKS[:3],
    Ordinal("full", "average", 10): ("text", "features", "mnist"),
    Ordinal("full", "max", 1): TASKS[:3],
    Ordinal("mixed", "mixed", 1): TASKS,
    Ordinal("mixed", "mixed", 10): ("text", "features", "mnist"),
}

if __name__ == "__main__":
    data_dir = Path(sys.argv[1]) if sys.argv[1:] else None
    for name in TASKS:
        runs = open_task(name, FOLDER, data_dir)
        for candidate, tasks in TRIALS.items():
            if name in tasks:
                print(name, candidate, runs.validation(candidate))
