"""Deletion and insertion curves, and statistics over them."""
