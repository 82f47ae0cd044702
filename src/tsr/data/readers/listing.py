"""Whether a folder's labelled images are those in its image files, or those in its parquet files."""

from typing import NamedTuple

from tsr.data.images import is_image
from tsr.data.readers.entries import named_tables
from tsr.data.readers.examples import Listing, Named, list_examples
from tsr.data.readers.shard_examples import list_shard_examples
from tsr.data.readers.shards import columns_of, is_shard
from tsr.data.readers.tree import File, Tree
from tsr.errors import InputError, suggest


class Labels(NamedTuple):
    """What `data.labels` names: label files, or a column of the parquet files."""

    tables: list[File] | None = None
    column: str | None = None


def named_labels(tree: Tree, labels: str | None) -> Labels:
    try:
        return Labels(named_tables(tree, labels))
    except InputError:
        if not (shard := next(filter(is_shard, tree.files), None)) or "." in str(labels):
            raise
    if labels not in (columns := columns_of(shard)):
        raise InputError(f"'data.labels' is {labels}, which is no column of {shard}. {suggest(str(labels), columns)}")
    return Labels(column=labels)


def list_signs(tree: Tree, labels: Labels, named: Named, crop: bool) -> Listing:
    """Image files come first, unless the user has named parquet files or a column, or they make no two classes."""
    shards = list(filter(is_shard, tree.files if labels.tables is None else labels.tables))
    if not shards:
        return list_examples(tree, labels.tables, named, crop)
    paths = [path for paths in (named or {}).values() for path in paths]
    if any(labels) or any(path.endswith((".parquet", "*")) for path in paths) or not any(map(is_image, tree.files)):
        return list_shard_examples(tree, shards, labels.column, named, crop)
    failure = listing = None
    try:
        listing = list_examples(tree, None, named, crop)
    except InputError as error:
        failure = error
    if not listing or len({example.label for example in listing.examples}) < 2:
        try:
            return list_shard_examples(tree, shards, None, named, crop)
        except InputError as error:
            if not listing:
                raise InputError(f"{failure} Nor do its parquet files serve: {error}") from error
    return listing
