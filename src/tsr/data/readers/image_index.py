"""Finding the image that a label file means. Its paths may be from another machine, be addresses, or be bare ids."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from urllib.parse import unquote

from tsr.data.images import SUFFIXES
from tsr.data.readers.labels import Row
from tsr.data.readers.tree import File
from tsr.errors import InputError

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts one before each file that is uploaded to it


class ImageIndex:
    def __init__(self, images: Iterable[File]) -> None:
        self.by_path = {image.name: image for image in images}
        self.by_name: dict[str, list[File]] = defaultdict(list)
        self.by_id: dict[str, list[File]] = defaultdict(list)
        for image in self.by_path.values():
            self.by_name[image.basename].append(image)
            self.by_id[_bare(image.basename)].append(image)

    def find(self, row: Row, table: File, is_likely: Callable[[File], bool]) -> File | None:
        """Among namesakes, the one whose path ends most like the row's, and then the nearest or likeliest."""
        for exact in (f"{table.folder}/{row.file}", row.file):
            if exact in self.by_path:
                return self.by_path[exact]
        address = re.sub(r"\?(?!d=).*", "", row.file).replace("?d=", "")
        for path in dict.fromkeys([row.file.lower(), unquote(address).lower()]):
            *folders, name = path.split("/")
            found = self.by_name.get(name) or self.by_id.get(_bare(name))
            if found := found or self.by_id.get(_bare(UPLOAD_PREFIX.sub("", name))):
                break
        else:
            return None

        def agreement(image: File) -> tuple[int, bool, bool]:
            pairs = zip(reversed(image.folder.lower().split("/")), reversed(folders), strict=False)
            shared = [ours == theirs for ours, theirs in [*pairs, (0, 1)]].index(False)
            return shared, image.name.startswith(f"{table.folder}/"), is_likely(image)

        first, *others = sorted(found, key=agreement, reverse=True) if len(found) > 1 else found
        if others and agreement(first) == agreement(others[0]):
            raise InputError(
                f"{row.where}: {row.file!r} could be {first.name} or {others[0].name}. Give its whole path."
            )
        return first


def _bare(name: str) -> str:
    """Without what a spreadsheet or an upload may change: the extension, leading zeros, spaces and punctuation."""
    stem = name.rpartition(".")[0] if name.endswith(SUFFIXES) else re.sub(r"^(\d+)[.,]0+$", r"\1", name)
    return re.sub(r"^0+(?=\d+$)|[^-\w.]", "", stem.replace(" ", "_"))
