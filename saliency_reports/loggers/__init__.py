"""Scalars and media for experiment loggers."""
