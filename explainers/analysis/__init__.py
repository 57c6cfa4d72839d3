"""Tests on heatmaps: random patches, recurring regions, shortcuts and model comparisons."""
