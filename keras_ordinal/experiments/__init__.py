"""Data, recipes, the paired experiment and the papers' analyses. These need TensorFlow."""
