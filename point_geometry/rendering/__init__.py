"""Software rendering of meshes and clouds, with no display or GPU."""
