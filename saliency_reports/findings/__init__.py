"""Findings across shapes, comparisons of models, and check results."""
