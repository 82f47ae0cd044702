"""What a reader did not use of the files under its root."""

from collections.abc import Iterable

from tsr.data.images import is_image
from tsr.data.readers.tree import File, Tree, with_ancestors

# A folder that holds only these was never meant as a class.
PAPERWORK = (
    ".txt", ".md", ".csv", ".tsv", ".xml", ".json", ".jsonl", ".yaml", ".yml", ".toml", ".py", ".ipynb", ".sh", ".html",
    ".log", ".out", ".err", ".pkl", ".pt", ".pth", ".safetensors", ".onnx", ".cache",
)  # fmt: skip


def left_out(tree: Tree, used: Iterable[File]) -> dict[str, list[str]]:
    """The names of everything else, by the reason."""
    taken = {file.name for file in used}
    rest = [file for file in tree.files if file.name not in taken]
    parents = {name.rpartition("/")[0] for name in [*(file.name for file in tree.files), *tree.folders, *tree.broken]}
    found = {
        "images without a label or a split": [file.name for file in rest if is_image(file)],
        "files that tsr does not read": [file.name for file in rest if not is_image(file)],
        "broken links": tree.broken,
        "empty folders": [folder for folder in tree.folders if folder not in parents],
        "hidden or ignored names": tree.skipped,
    }
    return {reason: names for reason, names in found.items() if names}


def lost_classes(tree: Tree, class_parents: Iterable[str]) -> list[str]:
    """Folders and broken links among the class folders that have no image, and were not meant for something else."""
    parents, with_images = set(class_parents), _with_ancestors(filter(is_image, tree.files))
    paperwork = _with_ancestors(file for file in tree.files if file.basename.endswith(PAPERWORK))
    paperwork -= _with_ancestors(file for file in tree.files if not file.basename.endswith(PAPERWORK))
    links = [name for name in tree.broken if not is_image(File(name, "", ()))]
    among_classes = [name for name in [*tree.folders, *links] if name.rpartition("/")[0] in parents]
    return [name for name in among_classes if name not in with_images and name not in paperwork]


def _with_ancestors(files: Iterable[File]) -> set[str]:
    return with_ancestors({file.folder for file in files})
