"""The two papers' studies and analyses, set beside their figures."""
