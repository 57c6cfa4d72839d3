"""Parsing, filtering and preprocessing of user inputs."""
