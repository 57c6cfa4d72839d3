"""The HTML report and the notebook view."""
