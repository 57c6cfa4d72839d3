"""Readers for shape file formats."""
