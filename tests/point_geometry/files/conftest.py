import pytest

from point_geometry import read_shape


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shapes")

    def read(name, content, channels=()):
        (directory / name).write_bytes(content)
        return read_shape(directory / name, channels)

    return read
