"""Heatmaps and figures as PNG, PDF, SVG and GIF."""
