"""The tiles that a run learns from, cut once and then cached."""

from pathlib import Path

from tsr.data.cache_entries import Arrays, cached
from tsr.data.scenes import SceneSet
from tsr.files import fingerprint_code
from tsr.inference import detection
from tsr.inference.classifier import Classifier
from tsr.inference.detection import Found
from tsr.inference.threads import in_threads
from tsr.progress import Bar
from tsr.tasks.detection.tiles import Tiles, cut_tiles
from tsr.tasks.detection.unlabelled import with_unlabelled


def tiles_of(scenes: SceneSet, side: int, teacher: Classifier | None, sure: float | None) -> Tiles:
    """What the `teacher` finds with a score of `sure`, and the labels lack, is marked in them."""

    def cut() -> Arrays:
        marked = (
            with_unlabelled(scenes.scenes, _detections(teacher, scenes, sure)) if teacher and sure else scenes.scenes
        )
        return cut_tiles(marked, side)._asdict()

    code = fingerprint_code(Path(__file__).parent, Path(detection.__file__).parent)
    return Tiles(**cached(("tiles", scenes.fingerprint, side, teacher and teacher.fingerprint, sure, code), cut))


def _detections(teacher: Classifier, scenes: SceneSet, sure: float) -> list[Found]:
    assert teacher.finder
    detector, found = teacher.detector(teacher.finder), []
    with Bar("looking for unlabelled signs", len(scenes)) as bar:
        for signs in in_threads(lambda scene: detector.search(scene.pixels(), sure), scenes.scenes):
            found.append(signs._replace(probabilities=signs.probabilities[:, :0].clone()))
            bar.update(len(found))
    return found
