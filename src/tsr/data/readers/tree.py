"""The files under a data root, whether that is a folder or a zip archive."""

import hashlib
import os
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from tsr.errors import InputError, one_line
from tsr.output import LISTING, OWN_SUFFIXES, read_listing

MAX_FILES, MAX_DEPTH = 2_000_000, 100
UTF8_FLAG = 0x800
IGNORED_FOLDERS = {"__MACOSX", "__pycache__", "mlruns", "reports"}


class File(NamedTuple):
    name: str  # below the root, with forward slashes
    path: str  # on disk: the file itself, or the archive that holds it
    stamp: tuple[int, ...]  # changes when the content does
    member: str | None = None

    def open(self) -> IO[bytes]:
        if self.member is None:
            return open(self.path, "rb")  # noqa: PTH123 (pathlib costs a tenth of a small image's decoding)
        return _archive(self.path, self.stamp, os.getpid()).open(self.member)

    def __str__(self) -> str:
        return self.path if self.member is None else f"{self.member} in {self.path}"

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def stem(self) -> str:
        return self.name.rpartition("/")[2].rpartition(".")[0]

    @property
    def basename(self) -> str:
        """The last part of the name, in lower case."""
        return self.name.rpartition("/")[2].lower()


class Tree(NamedTuple):
    """Everything under a root, sorted by name."""

    root: Path
    files: list[File]
    folders: list[str]
    broken: list[str]  # links that lead nowhere, or in a circle
    skipped: list[str]  # hidden files and folders, IGNORED_FOLDERS, and what tsr wrote

    @property
    def state(self) -> str:
        return hashlib.sha256(repr((str(self.root), state(self.files), *self[2:])).encode()).hexdigest()


def scan(root: Path) -> list[File]:
    return survey(root, with_pictures=True).files


def survey(root: Path, with_pictures: bool = False) -> Tree:
    """`with_pictures` keeps what `tsr predict` and `tsr detect` wrote."""
    if not root.exists():
        raise InputError(f"'data.root' is {root}, which does not exist.")
    if root.is_file() and root.suffix.lower() != ".zip":
        raise InputError(f"'data.root' is the file {root}. Name a folder or a zip archive, such as {root.parent}.")
    tree = Tree(root, [], [], [], [])
    files = _walk(str(root), "", (), tree) if root.is_dir() else _unpack(File("", str(root), _stamp(root.stat())), tree)
    for file in files:
        tree.files.append(file)
        if len(tree.files) > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files. Point 'data.root' at the data alone.")
    tree = _without_output(tree, () if with_pictures else OWN_SUFFIXES)
    folders = {*tree.folders, *(file.folder for file in tree.files)} - {""}
    return Tree(root, sorted(tree.files), sorted(folders), sorted(tree.broken), sorted(set(tree.skipped)))


def unzipped(archive: File) -> Iterator[File]:
    """The files that unpacking an archive where it lies would give."""
    tree = Tree(Path(archive.path), [], [], [], [])
    return iter(_without_output(tree._replace(files=list(_unpack(archive, tree)))).files)


def has_guessed_name(file: File) -> bool:
    """Whether an archive holds its folder's name in an unknown encoding, as those that Windows makes may."""
    if file.member is None or file.folder.isascii():
        return False
    archive = _archive(file.path, file.stamp, os.getpid())
    return vars(archive)["metadata_encoding"] is None and not archive.getinfo(file.member).flag_bits & UTF8_FLAG


def state(files: list[File]) -> str:
    """A hash that changes when any of the files does."""
    return hashlib.sha256(repr([(file.name, file.stamp) for file in files]).encode()).hexdigest()


def _without_output(tree: Tree, suffixes: tuple[str, ...] = OWN_SUFFIXES) -> Tree:
    """Less the files that tsr wrote, and the folders that hold nothing else."""
    listings: dict[str, dict[str, int]] = {}
    for file in tree.files:
        if file.name.endswith(suffixes):
            listings.setdefault(file.folder, {})
        elif file.basename == LISTING:
            with file.open() as stream:
                written = read_listing(stream.read()).values()
            listings[file.folder] = {unicodedata.normalize("NFC", entry.name): entry.size for entry in written}
    if not listings:
        return tree

    def is_output(file: File) -> bool:
        name, sizes = file.name.rpartition("/")[2], listings.get(file.folder, {})
        return name == LISTING or name.endswith(suffixes) or (name in sizes and sizes[name] == size_of(file))

    kept = [file for file in tree.files if not is_output(file)]
    in_use = with_ancestors({*(file.folder for file in kept), *tree.broken})
    gone = with_ancestors(listings) - in_use
    skipped = [file.name for file in tree.files if file.folder not in gone and is_output(file)]
    skipped += [folder for folder in gone if folder and folder.rpartition("/")[0] not in gone]
    folders = [folder for folder in tree.folders if folder not in gone]
    return Tree(tree.root, kept, folders, tree.broken, tree.skipped + skipped)


def with_ancestors(folders: Iterable[str]) -> set[str]:
    paths = [folder.split("/") for folder in folders if folder]
    return {"/".join(parts[:end]) for parts in paths for end in range(1, len(parts) + 1)}


def size_of(file: File) -> int:
    if file.member is None:
        return file.stamp[0]
    return _archive(file.path, file.stamp, os.getpid()).getinfo(file.member).file_size


def _unpack(archive: File, tree: Tree) -> Iterator[File]:
    try:
        members = _archive(archive.path, archive.stamp, os.getpid()).namelist()
    except zipfile.BadZipFile as error:
        raise InputError(f"cannot read {archive}: {one_line(error)}. Is the download complete?") from error
    for member in members:
        parts = [part for part in member.replace("\\", "/").split("/") if part != "."] or [""]
        name = unicodedata.normalize("NFC", "/".join(filter(None, [archive.folder, *parts])))
        if len(parts) > MAX_DEPTH:
            raise InputError(f"{archive} has folders that are nested more than {MAX_DEPTH} deep.")
        if hidden := [end for end, part in enumerate(parts, 1) if _ignored(part)]:
            tree.skipped.append("/".join(parts[: hidden[0]]))
        elif parts[-1]:
            yield File(name, archive.path, archive.stamp, member)
        else:
            tree.folders.append(name)


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...], tree: Tree) -> Iterator[File]:
    if (real := os.path.realpath(folder)) in ancestors:
        tree.broken.append(tree.folders.pop())
        return
    if len(ancestors) > MAX_DEPTH:
        raise InputError(f"{tree.root} has folders that are nested more than {MAX_DEPTH} deep.")
    for entry in os.scandir(folder):
        name = prefix + unicodedata.normalize("NFC", entry.name)
        if _ignored(entry.name):
            tree.skipped.append(name)
        elif entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110 (also false for a loop of links)
            tree.broken.append(name)
        elif entry.is_dir():
            tree.folders.append(name)
            yield from _walk(entry.path, name + "/", (*ancestors, real), tree)
        elif entry.is_file():
            yield File(name, entry.path, _stamp(entry.stat()))


def _ignored(name: str) -> bool:
    return (name.startswith(".") and name != LISTING) or name in IGNORED_FOLDERS


def _stamp(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@lru_cache(maxsize=8)
def _archive(path: str, stamp: tuple[int, ...], process: int) -> zipfile.ZipFile:
    """One handle for each process, since forks would share its file position."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")  # many archivers write UTF-8 names without saying so
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)
