import inspect

import pytest

import pointlens


@pytest.mark.parametrize("name", sorted(set(pointlens.__all__) - {"PointLensError"}))
def test_signatures_resolve(name):
    """An annotation that only the type checker imports would raise a NameError here."""
    public = getattr(pointlens, name)
    methods = [method for _, method in inspect.getmembers(public, inspect.isfunction)]
    assert all(map(inspect.signature, [public, *methods]))
