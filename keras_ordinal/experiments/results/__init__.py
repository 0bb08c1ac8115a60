"""What a study found: its runs, their folder, the statistics and the report."""
