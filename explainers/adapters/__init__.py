"""Calling a model as it is, and reading its output and its layers."""
