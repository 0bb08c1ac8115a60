"""Six tasks on which people choose a pooling, each with seven poolings: `reproduce suite`."""
