"""Saliency methods. The module `NAME.py` registers the method `NAME`."""
