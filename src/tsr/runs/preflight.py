"""All that happens before a run exists: every component is tried, the data is read, and `auto` is decided."""

import logging
from collections.abc import Callable, Sequence

from tsr.config.init_from import find_source
from tsr.config.schema import DataConfig, RunConfig
from tsr.data.checks import describe, doubts, faults
from tsr.errors import InputError, listed
from tsr.processes import usable_cores
from tsr.runs.datasets import find_data, load_splits
from tsr.runs.provenance import changed_model_code
from tsr.runs.rehearsal import try_components, try_on_data
from tsr.scope import once_per_call
from tsr.tracking.store import open_store
from tsr.training.hardware import BF16_WORTHWHILE, gpu_count, has_bf16, has_device

log = logging.getLogger(__name__)
MAX_THREADS = 8  # networks of this size gain nothing from more


def preflight(configs: Sequence[RunConfig]) -> list[RunConfig]:
    """The configs, checked and complete, for runs that have this machine to themselves."""
    return choose_hardware(check(configs), usable_cores())


def check(configs: Sequence[RunConfig]) -> list[RunConfig]:
    """The configs, with the fingerprint of their data and the hash of their pretrained weights."""
    configs = [config if config.init_from else find_source(config) for config in configs]
    configs = _with_data(with_working_kernels(configs), _check_data)
    for source in {config.source_run for config in configs if config.source_run}:
        if changed := changed_model_code(open_store().run(source)):
            log.warning(
                "your code has changed since run %s, whose weights may not suit it: %s.", source[:8], listed(changed)
            )
    for config in configs:
        try_on_data(config)
    return configs


def refind_data(configs: Sequence[RunConfig]) -> list[RunConfig]:
    """Saved configs, pointed at the data that they were saved with."""
    return _with_data(configs, lambda config: find_data(config).data)


def with_working_kernels(configs: Sequence[RunConfig]) -> list[RunConfig]:
    """Try each config. If one needs tsr's kernels, and they cannot be compiled here, all get plain layers.

    Likewise, if one model works only on contiguous tensors, that is what `auto` means for all.
    """
    if any(try_components(config).contiguous for config in configs):
        configs = [
            c.changed("trainer", memory_format="contiguous") if c.trainer.memory_format == "auto" else c
            for c in configs
        ]
    if not (faults := [fault for config in configs if (fault := try_components(config).kernel_fault)]):
        return list(configs)
    _say_once(logging.WARNING, f"tsr's fast layers cannot be compiled here ({faults[0]}), so trainer.kernels=plain.")
    return [config.changed("trainer", kernels="plain") for config in configs]


def rule_out_bf16(configs: Sequence[RunConfig]) -> list[RunConfig]:
    """The part of `auto` that no machine changes: if one network is too small for bf16, none of them uses it."""
    if min(try_components(config).multiply_adds for config in configs) >= BF16_WORTHWHILE:
        return list(configs)
    return [c.changed("trainer", precision="fp32") if c.trainer.precision == "auto" else c for c in configs]


def choose_hardware(configs: Sequence[RunConfig], cores: int) -> list[RunConfig]:
    """Replace each `auto`, with one choice for all the configs, so that a sweep's trials stay comparable."""
    chosen = []
    for config in rule_out_bf16(with_working_kernels(configs)):
        trainer = config.trainer
        device = trainer.device if trainer.device != "auto" else "cuda" if gpu_count() else "cpu"
        for key, value in _lacking(config.changed("trainer", device=device)).items():
            raise InputError(f"'trainer.{key}' is {value}, which this machine lacks. Use auto.")
        automatic = {
            "device": device,
            "threads": min(max(1, cores), MAX_THREADS),
            "precision": "bf16" if has_bf16(device) else "fp32",
            "memory_format": "channels_last",
        }
        values = {key: value for key, value in automatic.items() if getattr(trainer, key) == "auto"}
        chosen.append(config.changed("trainer", **values))
    return chosen


def fit_to_machine(config: RunConfig) -> RunConfig:
    """Choose again a saved device or precision that this machine lacks, and say so."""
    for key in ("device", "precision"):
        if value := _lacking(config).get(key):
            replacement = {"device": "cuda" if gpu_count() else "cpu", "precision": "fp32"}[key]
            _say_once(logging.WARNING, f"this machine lacks trainer.{key}={value}, so it uses {replacement}.")
            config = config.changed("trainer", **{key: replacement})
    return config


def _check_data(config: RunConfig) -> DataConfig:
    """A saved run keeps the split that it had, so there a fault is only told."""
    splits = load_splits(config.data)
    _say_once(logging.INFO, "data: " + "\n  ".join(describe(splits)))
    for fault in faults(splits):
        if splits.fingerprint != config.data.fingerprint:
            raise InputError(fault)
        _say_once(logging.WARNING, fault)
    for doubt in doubts(splits):
        _say_once(logging.WARNING, doubt)
    return config.data.model_copy(update={"fingerprint": splits.fingerprint})


def _with_data(configs: Sequence[RunConfig], settle: Callable[[RunConfig], DataConfig]) -> list[RunConfig]:
    """Replace each `data` section. Settling one reads its data, so configs that share data share the result."""
    keys = [config.data.model_dump_json(exclude={"batch_size", "fingerprint"}) for config in configs]
    settled = {key: settle(config) for key, config in dict(zip(keys, configs, strict=True)).items()}
    return [
        config.model_copy(update={"data": settled[key]}).changed("data", batch_size=config.data.batch_size)
        for key, config in zip(keys, configs, strict=True)
    ]


def _lacking(config: RunConfig) -> dict[str, str]:
    trainer = config.trainer
    if trainer.device != "auto" and not has_device(trainer.device):
        return {"device": trainer.device}
    return {"precision": "bf16"} if trainer.precision == "bf16" and not has_bf16(trainer.device) else {}


@once_per_call
def _say_once(level: int, message: str) -> None:
    log.log(level, message)
