"""The training recipes, installed as `pointlens.configs` so that they work by name."""
