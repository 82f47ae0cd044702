"""The header of a model file: what it may say, read before any weights are."""

import json
import math
from dataclasses import dataclass, field
from typing import Annotated, BinaryIO, Literal, NamedTuple

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from tsr.components import Spec, describe
from tsr.errors import InputError, require_format
from tsr.limits import MAX_VALUES, require_plain
from tsr.migrations import migrate_model
from tsr.models.zoo import is_backbone
from tsr.signs import USUAL_MARGIN

FORMAT = 2
MAX_BYTES, MAX_HEADER_BYTES, MAX_CLASSES = 2**31, 2**23, 100_000


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a classifier, but its weights.

    `choices` names the config options behind it, and `margin` is the room around the signs that it learnt from. One
    with a `finder` has a last output more, for all that is none of its classes.
    """

    model: Spec
    preprocessing: Spec
    scaling: Literal["symmetric", "unit", "standard", "log", "model"]
    size: Annotated[int, Field(ge=8, le=512, strict=True)]
    class_names: Annotated[tuple[str, ...], Field(min_length=1)]
    choices: dict[str, str | None] = field(default_factory=dict)
    margin: Annotated[float, Field(ge=0, le=1, strict=True)] = USUAL_MARGIN
    finder: Spec | None = None


def format_for(blueprint: Blueprint) -> int:
    """The lowest that describes it, so that earlier releases can read the file if at all possible."""
    described = {"model": blueprint.model, "preprocessing": blueprint.preprocessing, "finder": blueprint.finder}
    newer = is_backbone(blueprint.model) or "freeze" in blueprint.model or "road_scenes" in (blueprint.finder or {})
    return 1 if migrate_model(described, 1) == described and not newer else FORMAT


class Header(NamedTuple):
    blueprint: Blueprint
    shapes: dict[str, tuple[int, ...]]

    @property
    def weights(self) -> int:
        return sum(map(math.prod, self.shapes.values()))


def read_header(file: BinaryIO, file_size: int, what: str) -> Header:
    """A malformed one raises whatever reading it does."""
    if file_size > MAX_BYTES:
        raise InputError(f"{what} is larger than {MAX_BYTES // 2**30} GB, the limit for a model file.")
    length = int.from_bytes(file.read(8), "little")
    if length > file_size - 8:
        raise ValueError("it has no whole header")
    if length > MAX_HEADER_BYTES:
        raise InputError(f"{what} has a header of more than {MAX_HEADER_BYTES // 2**20} MB, the limit.")
    tensors = json.loads(file.read(length))
    description = json.loads(tensors.pop("__metadata__")["tsr"])
    require_format(version := description.pop("format", None), FORMAT, what)
    require_plain(tensors, f"the header of {what}", 50 * MAX_VALUES)
    require_plain(description | {"class_names": None}, f"the header of {what}")
    require_plain(description["class_names"], f"the list of classes in {what}", MAX_CLASSES + 1)
    try:
        blueprint = TypeAdapter(Blueprint).validate_python(migrate_model(description, version))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{what} cannot be used: {describe(error, key):.300}") from error
    header = Header(blueprint, {name: tuple(tensor["shape"]) for name, tensor in tensors.items()})
    if not all(len(shape) <= 8 and all(type(n) is int and n >= 0 for n in shape) for shape in header.shapes.values()):
        raise ValueError("a tensor has no valid shape")
    if not header.weights <= file_size - 8 - length <= 16 * header.weights:  # a value takes from 1 to 16 bytes
        raise ValueError("its size is not that of its tensors")
    return header
