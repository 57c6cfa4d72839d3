import pytest

from explain.messages import translate_arguments


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('up="z"', "--up z"),
        ("up=", "--up"),
        ('ModelCard(num_points=..., up_axis="y")', "--num_points --model_up y"),
        (
            'Classifier(model, card=ModelCard(channels=("normal", "x y")))',
            "--channels normal 'x y'",
        ),
        ("Classifier(model, arguments={'k': 1})", "--forward_args '{k: 1}'"),
        ("target=Region(...)", "--region"),
        ('load_classifier(path, k=..., channels=["a"])', "--model_args '{k: ..., channels: [a]}'"),
        ('model="net.py:Net"', "--model net.py:Net"),
        ("torch.load(path, weights_only=True)", "`torch.load(path, weights_only=True)`"),
        ("git lfs pull", "`git lfs pull`"),
    ],
)
def test_translate_arguments(code, expected):
    assert translate_arguments(f"Use `{code}`.") == f"Use {expected}."
