from pointlens.utils.signatures import get_parameters


def test_undefined_annotation():
    def forward(pos: OnlyForTypeCheckers, batch=None):  # noqa: F821
        pass

    assert [parameter.name for parameter in get_parameters(forward)] == ["pos", "batch"]
