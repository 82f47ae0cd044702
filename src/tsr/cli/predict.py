"""Name the main sign in each photo, with the model that ships with tsr, a run's, or one from a file.

tsr predict photo.jpg holiday/ --out pictures
tsr predict photo.jpg --run latest --json
"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.models import add_model_options, chosen_model
from tsr.cli.tables import format_table
from tsr.errors import InputError
from tsr.files import write_file
from tsr.output import PICTURE_SUFFIX, FreeNames

if TYPE_CHECKING:
    from tsr.data.photos import Photo
    from tsr.inference.main_sign import Recognition


def run(arguments: list[str]) -> int:
    parser = Parser("predict", __doc__, config_dir=True)
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photo, or a folder of them")
    parser.add_argument("--run", help=REFERENCE)
    add_model_options(parser)
    parser.add_argument("--top", type=int, default=5, metavar="K", help="how many classes to list (5)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each photo")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write a picture for each photo here")
    options = parser.read(arguments)
    if options.top < 1:
        parser.error("--top should be at least 1")
    if options.out and options.out.is_file():
        parser.error(f"--out is {options.out}, which is not a folder")
    if "latest" in options.paths and not Path("latest").exists():
        parser.error("to use a run's model, write --run latest")
    from tsr.data.photos import photo_files
    from tsr.inference.recogniser import Recogniser

    recogniser = Recogniser(chosen_model(options).classifier, options.whole)
    files, failed = list(photo_files(options.paths)), False
    names = options.out and FreeNames(options.out, files)
    for file, outcome in zip(files, recogniser.each(files, options.top), strict=True):
        if isinstance(outcome, InputError):
            failed = True
            if options.json:
                print(json.dumps({"file": file, "error": str(outcome)}))
            else:
                print(format_table([[f"error: {outcome}"]]), file=sys.stderr)
            continue
        photo, recognition = outcome
        print(json.dumps({"file": file, **recognition.to_dict()}) if options.json else _text(file, recognition))
        if names:
            _picture(names.take(file, PICTURE_SUFFIX)[0], file, photo, recognition)
    return 2 if failed else 0


def _text(file: str, recognition: Recognition) -> str:
    verdict = "unknown" if recognition.unknown else recognition.top[0].name
    where = f"  (box {' '.join(map(str, recognition.box))})" if recognition.box else ""
    rows = [["", f"{guess.probability:6.1%}", f"{guess.class_id:2}", guess.name] for guess in recognition.top]
    return f"{format_table([[f'{file}: {verdict}{where}']])}\n{format_table(rows)}"


def _picture(path: Path, file: str, photo: Photo, recognition: Recognition) -> None:
    from tsr.figures.photos import Panel, panels
    from tsr.figures.style import shorten, to_png

    title = shorten(Path(file).name.encode(errors="replace").decode(), 80)
    write_file(path, to_png(panels([Panel(title, photo, recognition)])))
