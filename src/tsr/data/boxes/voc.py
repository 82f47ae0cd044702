"""Pascal VOC's labels: an XML file for each image, with boxes in pixels."""

import re
from collections import defaultdict
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tsr.data.boxes.annotations import (
    NO_IMAGE,
    Annotations,
    Labelled,
    Mark,
    head_of,
    numbers,
    read_small,
    require_readable,
    stated_size,
)
from tsr.data.boxes.class_lists import Declared
from tsr.data.boxes.matching import Matcher
from tsr.data.names import class_identity
from tsr.data.readers.tree import File

CORNERS = ("xmin", "ymin", "xmax", "ymax")
SAMPLE = 20


def voc_files(files: list[File]) -> list[File]:
    """All the XML files in a folder that has some in this format, so that a damaged one is not passed over."""
    folders = defaultdict(list)
    for file in files:
        if file.basename.endswith(".xml"):
            folders[file.folder].append(file)
    return [file for own in folders.values() if any(map(_is_voc, own[:SAMPLE])) for file in own]


def read_voc(files: list[File], matcher: Matcher, declared: Declared | None) -> Annotations:
    """In this format a scene without a sign has a file too, so an image without one is not labelled."""
    found = Annotations(classes=list(declared.names.values()) if declared else [])
    known = set(map(class_identity, found.classes))
    for file in files:
        text, is_unicode = read_small(file)
        try:
            root, lines = _parse(text)
            marks = [_mark(element, lines) for element in root.iterfind("object")]
        except expat.ExpatError as error:
            root, marks = Element("annotation"), [Mark(error.lineno, fault=f"it is not valid XML: {_cause(error)}")]
        if root.tag != "annotation":
            continue
        for index, mark in enumerate(marks):
            require_readable(mark.label, is_unicode, file)
            if declared and mark.label and class_identity(mark.label) not in known:
                marks[index] = Mark(mark.place, fault=f"the class {mark.label!r:.60} is not in {declared.file.name}")
        if image := matcher.named_like(file, _text(root, "filename")):
            size = stated_size(_text(root, "size/width"), _text(root, "size/height"))
            found.images.append(Labelled(image, file, marks, size))
        else:
            found.leave_out(NO_IMAGE, file)
    return found


def _is_voc(file: File) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", head_of(file, 2**16)))


def _parse(text: str) -> tuple[Element, dict[Element, int]]:
    """The root, and each element's line. Expat fetches nothing, and here it stops at the first entity's declaration."""
    parser, builder, lines = expat.ParserCreate(), TreeBuilder(), {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag, attributes)] = parser.CurrentLineNumber

    def refuse(*_: object) -> NoReturn:
        error = expat.ExpatError("it declares an entity, and tsr expands none")
        error.lineno = parser.CurrentLineNumber
        raise error

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse
    parser.Parse(text, True)
    return builder.close(), lines


def _cause(error: expat.ExpatError) -> str:
    return str(error).partition(": line")[0]


def _mark(element: Element, lines: dict[Element, int]) -> Mark:
    place, name = lines[element], _text(element, "name")
    if not name:
        return Mark(place, fault="the object has no <name>")
    corners = [_text(element, f"bndbox/{corner}") for corner in CORNERS]
    if not all(corners):
        return Mark(place, fault=f"the object has no <bndbox> with <{CORNERS[corners.index('')]}>")
    try:
        x1, y1, x2, y2 = numbers(corners)
    except ValueError as error:
        return Mark(place, fault=str(error))
    return Mark(place, (x1, y1, x2, y2), name, ignored=_text(element, "difficult").lower() in ("1", "true"))


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
