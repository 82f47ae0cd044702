"""The tiles that a run learns from, cut once and then cached."""

from pathlib import Path

from tsr.data.cache_entries import Arrays, cached
from tsr.data.scenes import SceneSet
from tsr.files import fingerprint_code
from tsr.inference import detection
from tsr.inference.classifier import Classifier
from tsr.inference.detection import Found
from tsr.inference.threads import in_threads
from tsr.models.folding import folded
from tsr.progress import Bar
from tsr.tasks.detection.tiles import Tiles, cut_tiles
from tsr.tasks.detection.unlabelled import DECOY, with_unlabelled


def tiles_of(scenes: SceneSet, side: int, teacher: Classifier | None, sure: float | None) -> Tiles:
    """What the `teacher` finds with a score of `sure`, and the labels lack, is marked in them."""

    def cut() -> Arrays:
        if not (teacher and sure):
            return cut_tiles(scenes.scenes, side)._asdict()
        return cut_tiles(
            with_unlabelled(scenes.scenes, _detections(teacher, scenes, min(sure, DECOY)), sure), side
        )._asdict()

    code = fingerprint_code(Path(__file__).parent, Path(detection.__file__).parent)
    return Tiles(**cached(("tiles", scenes.fingerprint, side, teacher and teacher.fingerprint, sure, code), cut))


def _detections(teacher: Classifier, scenes: SceneSet, min_score: float) -> list[Found]:
    assert teacher.finder
    detector, found = folded(teacher).detector(folded(teacher.finder)), []
    with Bar("looking for unlabelled signs", len(scenes)) as bar:
        for signs in in_threads(lambda scene: detector.search(scene.pixels(), min_score), scenes.scenes):
            found.append(signs._replace(probabilities=signs.probabilities[:, :0].clone()))
            bar.update(len(found))
    return found
