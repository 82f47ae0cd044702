"""Mirroring signs, and their labels with them."""

import numpy as np
import torch
from PIL import ImageOps

from tsr.data.drawn.drawings import draw_sign
from tsr.signs import CLASS_NAMES
from tsr.transforms.mirror import MIRRORED, Mirror


def test_a_mirrored_drawing_is_nearest_to_the_class_that_it_is_given():
    signs = [draw_sign(label).convert("RGB").resize((32, 32)) for label in range(43)]
    drawn = np.stack(signs).astype(float)
    for name, twin in MIRRORED.items():
        distances = np.abs(drawn - np.array(ImageOps.mirror(signs[CLASS_NAMES.index(name)]))).sum((1, 2, 3))
        assert CLASS_NAMES[distances.argmin()] == twin


def test_only_a_sign_whose_mirror_image_is_a_class_is_mirrored():
    names = ("Keep left", "Stop", "Keep right", "Turn left ahead", "Yield", "38")
    pixels, labels = torch.rand(7, 3, 4, 4, generator=torch.manual_seed(0)), torch.arange(7)  # 6 is `unknown`
    results, relabelled = Mirror(names, classes=7, share=1)(pixels, labels)
    assert relabelled.tolist() == [2, 1, 0, 3, 4, 5, 6]
    assert torch.equal(results[[0, 2, 4]], pixels[[0, 2, 4]].flip(3))
    assert torch.equal(results[[1, 3, 5, 6]], pixels[[1, 3, 5, 6]])
    assert all(map(torch.equal, Mirror(names, classes=7, share=0)(pixels, labels), (pixels, labels), strict=True))
