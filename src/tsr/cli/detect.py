"""Find and name every sign in photos and videos, with the model that ships with tsr, a run's, or one from a file.

tsr detect street.jpg holiday/ --out drawn
tsr detect drive.mp4 --json
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, fields
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.models import add_model_options, chosen_model
from tsr.cli.tables import format_table
from tsr.errors import InputError
from tsr.files import write_file
from tsr.interrupts import uninterrupted
from tsr.output import LIST_SUFFIX, PICTURE_SUFFIX, VIDEO_SUFFIX, FreeNames
from tsr.progress import Bar

if TYPE_CHECKING:
    from tsr.inference.footage import Footage, Frame, PassedSign
    from tsr.inference.recogniser import Recogniser
    from tsr.inference.signs import Sign


def run(arguments: list[str]) -> int:
    parser = Parser("detect", __doc__, config_dir=True)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photo, a video, or a folder of them")
    parser.add_argument("--run", help=REFERENCE)
    add_model_options(parser, whole=False)
    parser.add_argument("--min-score", type=float, metavar="S", help="leave out signs that score less, from 0 to 1")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each photo or frame")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write each photo and video here, with its signs drawn")
    options = parser.read(arguments)
    if options.min_score is not None and not 0 <= options.min_score <= 1:
        parser.error("--min-score should be from 0 to 1")
    if options.out and options.out.is_file():
        parser.error(f"--out is {options.out}, which is not a folder")
    if "latest" in options.paths and not Path("latest").exists():
        parser.error("to use a run's model, write --run latest")
    from tsr.data.photos import is_video, photos_and_videos
    from tsr.inference.recogniser import Recogniser
    from tsr.inference.signs import MIN_SCORE

    recogniser, files = Recogniser(chosen_model(options).classifier), list(photos_and_videos(options.paths))
    min_score = MIN_SCORE if options.min_score is None else options.min_score
    job = _Job(recogniser, min_score, options.json, options.out and FreeNames(options.out, files))
    for are_videos, group in groupby(files, is_video):
        if are_videos:
            for file in group:
                job.video(file)
        else:
            job.photos(list(group))
    return 2 if job.failed else 0


class _Job:
    def __init__(self, recogniser: Recogniser, min_score: float, as_json: bool, names: FreeNames | None) -> None:
        self.recogniser, self.min_score, self.as_json, self.names = recogniser, min_score, as_json, names
        self.failed = False

    def photos(self, files: list[str]) -> None:
        from tsr.inference.recogniser import attempts

        for file, outcome in zip(files, attempts(self._photo, files), strict=True):
            if isinstance(outcome, InputError):
                self._fail(file, outcome)
                continue
            signs, picture = outcome
            if self.as_json:
                _print_json(file, signs=[sign.to_dict() for sign in signs])
            else:
                print(_signs_text(file, signs))
            if self.names:
                with uninterrupted():
                    write_file(self.names.take(file, PICTURE_SUFFIX)[0], picture)

    def video(self, file: str) -> None:
        from tsr.data.photos import UnreadableError
        from tsr.inference.footage import Footage

        try:
            self._video(Footage(file, self.recogniser.signs_in, self.recogniser.class_names, self.min_score))
        except UnreadableError as error:
            self._fail(file, error)

    def _photo(self, file: str) -> tuple[list[Sign], bytes]:
        """The signs, and the picture for --out."""
        signs = self.recogniser.signs_in(file, self.min_score)
        if not self.names:
            return signs, b""
        from tsr.figures.drawn_signs import drawn_photo

        return signs, drawn_photo(file, signs)

    def _video(self, footage: Footage) -> None:
        from tsr.data.video import DamagedError

        file, damage = footage.path, list[DamagedError]()
        paths = self.names.take(file, VIDEO_SUFFIX, LIST_SUFFIX) if self.names else None
        bar = Bar(Path(file).name, 1)

        def frames() -> Iterator[Frame]:
            try:
                for frame in footage.frames(bar.update):
                    if self.as_json:
                        _print_json(file, **frame.to_dict())
                    yield frame
            except DamagedError as error:  # what could be read is still drawn and listed
                damage.append(error)

        bar.shown &= not (self.as_json and os.isatty(1))  # it would run into the lines
        with bar if bar.shown else nullcontext():
            if paths:
                from tsr.figures.drawn_signs import write_drawn_video

                write_drawn_video(paths[0], file, frames())
            else:
                for _ in frames():
                    pass
        if paths:
            with uninterrupted():
                write_file(paths[1], _passed_csv(footage.passed))
        print(_passed_text(file, footage.passed), file=sys.stderr if self.as_json else sys.stdout, flush=True)
        if damage:
            raise damage[0]

    def _fail(self, file: str, error: InputError) -> None:
        self.failed = True
        if self.as_json:
            _print_json(file, error=str(error))
        else:
            print(format_table([[f"error: {error}"]]), file=sys.stderr)


def _print_json(file: str, **values: Any) -> None:
    """At once and whole, for a program that reads along."""
    print(json.dumps({"file": file, **values}) + "\n", end="", flush=True)


def _heading(file: str, count: int, verb: str = "") -> str:
    return format_table([[f"{file}: {count or 'no'} sign{'s' * (count != 1)} {verb}"]])


def _signs_text(file: str, signs: Sequence[Sign]) -> str:
    rows = [["", f"{s.score:6.1%}", f"{s.class_id:2}", s.name, f"(box {' '.join(map(str, s.box))})"] for s in signs]
    return f"{_heading(file, len(signs))}\n{format_table(rows)}".rstrip()


def _passed_text(file: str, passed: Sequence[PassedSign]) -> str:
    rows = [["", "track", "from", "to", "score", "class", "name"]] if passed else []
    rows += [
        ["", str(s.track), _clock(s.start), _clock(s.end), f"{s.score:.1%}", str(s.class_id), s.name] for s in passed
    ]
    return f"{_heading(file, len(passed), 'passed')}\n{format_table(rows)}".rstrip()


def _clock(seconds: float) -> str:
    """As a player shows it: 1:02.50, or 1:00:02.50."""
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{start}:{hundredths / 100:05.2f}"


def _passed_csv(passed: Sequence[PassedSign]) -> str:
    from tsr.analysis.tables import to_csv
    from tsr.inference.footage import PassedSign

    if not passed:
        return ",".join(field.name for field in fields(PassedSign)) + "\n"
    return to_csv([asdict(sign) | {"score": round(sign.score, 6)} for sign in passed])
