"""Result directories and their file formats."""
