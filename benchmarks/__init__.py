"""Speed and memory measurements. Run each from the repository's root with `python -m`."""
