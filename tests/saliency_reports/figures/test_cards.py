from dataclasses import replace

import numpy as np
from PIL import Image

from saliency_reports.figures.cards import Card, Row, Thumbnail, save_contact_sheet
from tests.saliency_reports.synthetic import make_explained_shape


def test_contact_sheet(tmp_path, texts):
    shape = make_explained_shape()
    unreliable = Thumbnail(shape, replace(shape.heatmaps[0], reliability=0.1))
    regions = [Thumbnail(shape, region=range(32), opposes=opposes) for opposes in (False, True)]
    card = Card(
        "stem", "Title", [Row("Maps.", [unreliable]), Row("Regions.", regions), Row("End.")]
    )
    save_contact_sheet(card, tmp_path / "sheet.png")
    assert {"Title", "End.", "unreliable", "most important", "the opposing region"} <= set(texts)
    red, blue = (np.asarray(image, float).mean((0, 1)) for image in card.images[1])
    assert red[0] > red[2] + 10 and blue[2] > blue[0] + 10
    assert Image.open(tmp_path / "sheet.png").height > 300
