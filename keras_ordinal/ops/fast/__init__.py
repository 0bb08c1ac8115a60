"""The ways to compute ordinal pooling. All give the same values and gradients."""
