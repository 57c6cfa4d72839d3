"""Speed and quality measurements. Not installed with the package."""
