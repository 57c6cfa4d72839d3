"""`python -m explain`: heatmaps and scores for a test set or for shape files."""
