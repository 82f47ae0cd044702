"""RunConfig: the schema of a run, and its saved form. Nothing here imports torch.

A key's default is the value that runs had before the key existed, so a saved config that lacks it means what it did.
The defaults for new runs are in conf/.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from tsr.components import Amount, Count, Share, Spec, describe
from tsr.config.plain import canonical, escaped, literal, read_yaml, unescaped
from tsr.errors import InputError, require_format, suggest
from tsr.migrations import migrate_config

FORMAT = 2
MAX_BYTES = 2**20
SAVED_BY = "# The config of run "
SHIPPED_MODEL = "shipped"  # as `init_from`
MAX_DRAWN, MAX_GENERATED = 5000, 20  # synthetic images for each class, and for each training image
GROUPS = (
    "data", "model", "preprocessing", "augmentation", "balance", "mix", "loss", "optimizer", "scheduler", "stop",
    "metrics", "callbacks", "logger", "photos", "detection",
)  # fmt: skip
HARDWARE = ("device", "threads", "precision", "memory_format", "kernels")
PLAIN_LOSS = {"_target_": "tsr.tasks.classification.losses.CrossEntropy", "class_weights": None}
Seed = Annotated[int, Field(ge=0, lt=2**63)]


def _number_or_auto(value: Any) -> Any:
    if value != "auto" and not (type(value) is int and 0 < value <= 1024):
        raise ValueError("should be 'auto' or a whole number from 1 to 1024")
    return value


def _amount(value: Any) -> float:
    """A component's setting as it will read it. What is no number is left for the component to refuse."""
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return 0


def _batch_limit(value: Any) -> Any:
    if not (value is None or (type(value) is int and value > 0) or (type(value) is float and 0 < value <= 1)):
        raise ValueError("should be a number of batches, or a share of them above 0 and up to 1.0")
    return value


def _classes(value: Any) -> Any:
    is_list = isinstance(value, list) and value and all(type(member) in (int, str) for member in value)
    if not (value is None or is_list):
        raise ValueError("should be a list of class ids or names, such as [13,14] or [stop,yield]")
    return value


def _device(value: Any) -> Any:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?", str(value)):
        raise ValueError("should be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'")
    return value


BatchLimit = Annotated[int | float | None, BeforeValidator(_batch_limit)]
Part = Annotated[Spec, BeforeValidator(lambda value: {} if value is None else value)]  # which a run can do without
CountOrAuto = Annotated[int | Literal["auto"], BeforeValidator(_number_or_auto)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Any, prefix: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            unknown = [item["loc"] for item in error.errors() if item["type"] == "extra_forbidden"]
            if not unknown:
                raise InputError(describe(error, prefix + ".".join(map(str, error.errors()[0]["loc"])))) from error
            section: Any = cls
            *path, name = map(str, unknown[0])
            for step in path:
                if step in section.model_fields:  # and not the number of a list's member
                    annotation = section.model_fields[step].annotation
                    section = (get_args(annotation) or [annotation])[0]
            where = prefix + "".join(f"{step}." for step in path)
            raise InputError(f"unknown key '{where}{name}'. {suggest(name, section.model_fields, where)}") from error


class DataConfig(Section):
    """The keys that every source has. The others are the source's own, and it checks them."""

    model_config = ConfigDict(extra="allow")

    size: Annotated[int, Field(ge=8, le=512)] = 32
    batch_size: Annotated[int, Field(gt=0, lt=2**31)] = 128
    val_share: Share | None = None
    fold: Annotated[int, Field(ge=0)] | None = None
    folds: Annotated[int, Field(ge=2, le=100_000)] = 5
    split_seed: Seed = 0
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    classes: Annotated[list[int | str] | None, BeforeValidator(_classes)] = None
    scenes: bool = False
    seen_by: str | None = None
    fingerprint: str | None = None

    @property
    def source(self) -> Spec:
        return dict(self.model_extra or {})

    @property
    def root(self) -> str | None:
        return self.source.get("root")

    @property
    def is_synthetic(self) -> bool:
        return self.source.get("_target_") == "tsr.data.sources.synthetic"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.fold is not None and self.fold >= self.folds:
            raise InputError(f"'data.fold' is {self.fold}, but {self.folds} folds are numbered 0 to {self.folds - 1}.")
        if self.fold is not None and self.val_share is not None:
            raise InputError("'data.fold' and 'data.val_share' each choose the validation set. Set only one.")
        source = self.source
        drawn = _amount(source.get("tracks", 30)) * _amount(source.get("frames", 4))
        if self.is_synthetic and drawn > MAX_DRAWN:
            raise InputError(f"'data.tracks' times 'data.frames' is {drawn:,.0f}, and the limit is {MAX_DRAWN:,}.")
        return self


class TrainerConfig(Section):
    max_epochs: Annotated[int, Field(gt=0, le=1_000_000)] = 10
    extended_after: Annotated[list[Count], Field(max_length=100)] = Field(default_factory=list)  # earlier max_epochs
    monitor: str = "val_acc"
    monitor_mode: Literal["max", "min"] | None = None
    keep: Literal["best", "last"] = "best"
    label_smoothing: Share = 0.0
    test: bool = True
    gradient_clip_val: Amount | None = None
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"
    accumulate_grad_batches: Count = 1
    limit_train_batches: BatchLimit = None
    limit_val_batches: BatchLimit = None
    log_every_n_steps: Count = 50
    profiler: Literal["simple", "advanced", "pytorch"] | None = None
    device: Annotated[str, BeforeValidator(_device)] = "auto"
    threads: CountOrAuto = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    memory_format: Literal["auto", "channels_last", "contiguous"] = "auto"
    kernels: Literal["fast", "plain"] = "fast"

    @property
    def stages(self) -> list[int]:
        """The epochs at which the run first ended, and then ended again."""
        return [*sorted({epoch for epoch in self.extended_after if epoch < self.max_epochs}), self.max_epochs]


class RunConfig(Section):
    choices: dict[str, str | None] = Field(default_factory=dict)  # the option that each group was composed from
    seed: Seed = 0
    scaling: Literal["symmetric", "unit", "standard", "log", "model"] = "symmetric"
    init_from: str | None = None
    init_hash: str | None = None  # of the file that `init_from` names, or else of a backbone's pretrained weights
    data: DataConfig
    model: Spec
    preprocessing: Part = Field(default_factory=dict)
    augmentation: Part = Field(default_factory=dict)
    balance: Part = Field(default_factory=dict)
    mix: Part = Field(default_factory=dict)
    loss: Spec = Field(default_factory=lambda: dict(PLAIN_LOSS))
    optimizer: Spec
    scheduler: Part = Field(default_factory=dict)
    stop: Part = Field(default_factory=dict)
    metrics: Part = Field(default_factory=dict)
    callbacks: Part = Field(default_factory=dict)
    logger: Part = Field(default_factory=dict)
    photos: Part = Field(default_factory=dict)
    detection: Part = Field(default_factory=dict)
    trainer: TrainerConfig = Field(default_factory=TrainerConfig)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, section in (("photos", self.photos), ("detection.paste", self.detection.get("paste"))):
            for key in ("known", "strangers", "backgrounds"):
                if isinstance(section, dict) and _amount(section.get(key)) > MAX_GENERATED:
                    raise InputError(f"'{name}.{key}' is {section[key]}, and the limit is {MAX_GENERATED}.")
        if isinstance(stage := self.photos.get("stage"), dict) and 0 < _amount(stage.get("scenes")) < 0.01:
            raise InputError(f"'photos.stage.scenes' is {stage['scenes']}, but should be at least 0.01.")
        return self

    def changed(self, section: str, **values: Any) -> Self:
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @property
    def source_run(self) -> str | None:
        """The id in `init_from`, unless that is a model file or the shipped model."""
        return (
            self.init_from if self.init_from and self.init_from.isalnum() and self.init_from != SHIPPED_MODEL else None
        )

    @property
    def identity(self) -> str:
        """The same for configs that ask for the same training."""
        return canonical(self.model_dump(exclude={"data": {"fingerprint"}}))

    def params(self) -> dict[str, Any]:
        """Each group's option, and every setting, under the key that overrides it."""
        settings = self.model_dump()
        choices = settings.pop("choices")
        flat = {key: value for key, value in flatten(settings) if value != {}}
        return {key: "null" if value is None else value for key, value in (flat | choices).items()}

    def to_node(self) -> DictConfig:
        return OmegaConf.create(literal(self.model_dump()), flags={"readonly": True, "struct": True})

    def to_yaml(self, run_id: str = "") -> str:
        """Its run is named in a comment, so equal configs stay equal as data."""
        header = f"{SAVED_BY}{run_id}\n" * bool(run_id) + "# Train this again with: tsr reproduce config.yaml\n"
        return header + OmegaConf.to_yaml(escaped({"format": FORMAT, **self.model_dump()}))

    @classmethod
    def from_yaml(cls, content: bytes, what: str) -> Self:
        """Read a saved config as plain data: no interpolation is resolved, and `hydra:` keys are dropped."""
        if len(content) > MAX_BYTES:
            raise InputError(f"{what} is larger than 1 MB, the limit for a config.")
        values = read_yaml(content, what)
        if not isinstance(values, dict) or "format" not in values:
            raise InputError(f"{what} is not a saved config, which has a 'format' key. Use a run's config.yaml.")
        require_format(version := values.pop("format"), FORMAT, what)
        values.pop("hydra", None)
        return cls.checked(unescaped(migrate_config(values, version)))


def saved_by(content: bytes) -> str | None:
    """The id of the run that a saved config is from, if it says so."""
    found = re.search(rb"%b([0-9a-f]{32})\b" % SAVED_BY.encode(), content[:1000])
    return found[1].decode() if found else None


def flatten(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys and their values. A list of sections is numbered, and a list of numbers is one value."""
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping) and value:
        for name, item in value.items():
            yield from flatten(item, f"{key}.{name}" if key else str(name))
    else:
        yield key, value
