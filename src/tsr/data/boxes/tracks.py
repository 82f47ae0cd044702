"""Which scenes must stay in one split: those that their names or their content show to be near-copies."""

from collections.abc import Sequence

import numpy as np

from tsr.data.lazy import Images
from tsr.data.near_copies.scenes import scene_pairs
from tsr.data.readers.folder import EXPORTED_NAME, IN_CLIP, connected
from tsr.data.scenes import Scene

NEARBY = 0.1  # of the image's sides
MOST_COMPARED = 50  # of a scene's boxes


def scene_tracks(
    origins: np.ndarray, scenes: Sequence[Scene], sizes: Sequence[tuple[int, int]], thumbnails: Images
) -> np.ndarray:
    """A group that holds most of the data, as with a fixed camera, could not be split. Its signs then divide it."""
    certain = _certain_pairs(origins)
    alike = scene_pairs(thumbnails, [set(scene.labels.tolist()) for scene in scenes])
    groups = connected(alike, len(scenes))
    is_most = np.bincount(groups)[groups] > len(scenes) / 2
    kept = [not is_most[a] or _share_a_sign(scenes[a], sizes[a], scenes[b], sizes[b]) for a, b in alike.tolist()]
    return connected(np.concatenate([certain, alike[np.array(kept, bool)]]), len(scenes))


def _certain_pairs(origins: np.ndarray) -> np.ndarray:
    """Identical files, Roboflow's copies of one original, and the frames in one clip's folder."""
    first: dict[object, int] = {}
    pairs = []
    for row, (name, source) in enumerate(origins[["file", "source"]].tolist()):
        pairs.append((first.setdefault(source, row), row))
        if hint := EXPORTED_NAME.fullmatch(name.rpartition("/")[2]) or IN_CLIP.fullmatch(name):
            pairs.append((first.setdefault(hint[1], row), row))
    return np.array(pairs, int)


def _share_a_sign(one: Scene, its_size: tuple[int, int], other: Scene, others_size: tuple[int, int]) -> bool:
    """Of one class in about one place, or its mirror image. Two scenes without a sign agree too."""
    if not (len(one.labels) and len(other.labels)):
        return len(one.labels) == len(other.labels)
    near = np.abs(_places(one, its_size)[:, None] - _places(other, others_size)).max(2) < NEARBY
    return bool((near & (one.labels[:MOST_COMPARED, None] == other.labels[:MOST_COMPARED])).any())


def _places(scene: Scene, size: tuple[int, int]) -> np.ndarray:
    centres = scene.boxes[:MOST_COMPARED].reshape(-1, 2, 2).mean(1) / size
    return np.abs(centres - (0.5, 0))
