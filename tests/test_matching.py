"""Descriptor matching against OpenCV."""

import cv2
import numpy as np
import pytest
from sklearn.datasets import load_sample_image

import bitkin


@pytest.fixture(scope="module", params=["ORB", "SIFT", "ties"])
def descriptors(request):
    if request.param == "ties":
        return *np.random.default_rng(0).integers(0, 256, (2, 300, 1), np.uint8), cv2.NORM_HAMMING
    photo = cv2.cvtColor(load_sample_image("china.jpg"), cv2.COLOR_RGB2GRAY)
    detector = getattr(cv2, f"{request.param}_create")(600)
    views = photo, cv2.resize(photo[30:, 50:], None, fx=0.9, fy=0.9)
    return *(detector.detectAndCompute(view, None)[1] for view in views), detector.defaultNorm()


@pytest.mark.parametrize("ratio", [None, 0.75, 1])
@pytest.mark.parametrize("mutual", [False, True])
def test_matches_equal_opencv(descriptors, ratio, mutual):
    query, train, norm = descriptors
    matches = cv2.BFMatcher(norm, crossCheck=mutual).match(query, train)
    if ratio:
        pairs = cv2.BFMatcher(norm).knnMatch(query, train, k=2)
        matches = [m for m in matches if m.distance < ratio * pairs[m.queryIdx][1].distance]
    found = bitkin.match(query, train, ratio=ratio, mutual=mutual)
    assert len(matches) > 20
    assert found.query.tolist() == [m.queryIdx for m in matches]
    assert found.train.tolist() == [m.trainIdx for m in matches]
    np.testing.assert_allclose(found.distances, [m.distance for m in matches], rtol=1e-6)


def test_too_few_descriptors_have_no_matches():
    one = np.ones((1, 32), np.uint8)
    for query, train in (None, one), (one, None), (one[:0], one), (one, one):
        assert len(bitkin.match(query, train, ratio=0.8, mutual=True).query) == 0
    assert len(bitkin.match(one, np.vstack([one, one]), ratio=0.8, mutual=True).query) == 0
    with pytest.raises(ValueError, match="ratio must be"):
        bitkin.match(one, one, ratio=75)
