"""`hydra/launcher=submitit_slurm`: the keys of hydra-submitit-launcher, with tsr's defaults. Needs the extra."""

import re
from dataclasses import dataclass
from typing import Any

from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tsr.config.schema import flatten
from tsr.errors import InputError

# tsr finds a trial's job by its name and its place in the array.
OWN_FLAGS = ("job-name", "array")


@dataclass
class SlurmSettings(SlurmQueueConf):
    submitit_folder: str = "slurm-logs"
    name: str = "tsr"
    max_num_timeout: int = 20
    allow_sqlite: bool = False


def checked_settings(values: dict[str, Any]) -> dict[str, Any]:
    """The settings, in the plugin's types. Keys that were added with + are left for submitit to judge."""
    typed = OmegaConf.structured(SlurmSettings)
    for key in values.keys() & typed.keys():
        try:
            typed[key] = values[key]
        except OmegaConfBaseException as error:
            raise InputError(f"'hydra.launcher.{key}' is wrong: {str(error).splitlines()[0]}.") from error
    settings = values | vars(OmegaConf.to_object(typed))
    for key, value in flatten(settings):
        if re.search(r"[\x00-\x1f]", f"{key}{value}"):  # what follows a line break would run as a command
            raise InputError(f"'hydra.launcher.{key}' has a control character, which a job script cannot hold.")
    for key, least in {"timeout_min": 1, "array_parallelism": 1, "max_num_timeout": 0, "signal_delay_s": 0}.items():
        if settings[key] < least:
            raise InputError(f"'hydra.launcher.{key}' is {settings[key]}, and should be at least {least}.")
    for key in ("nodes", "tasks_per_node"):
        if settings[key] != 1:
            raise InputError(f"'hydra.launcher.{key}' should be 1: a trial is one process.")
    if settings["signal_delay_s"] >= 60 * settings["timeout_min"]:
        raise InputError("'hydra.launcher.signal_delay_s' leaves a job no time. Lower it, or raise timeout_min.")
    for flag in settings["additional_parameters"]:
        if flag.replace("_", "-") in OWN_FLAGS:
            raise InputError(f"'hydra.launcher.additional_parameters.{flag}' cannot be set: tsr provides it.")
    if str(settings["additional_parameters"].get("export", "ALL")).upper() != "ALL":
        raise InputError(
            "'hydra.launcher.additional_parameters.export' cannot be set: jobs need the whole environment, "
            "with the tracking URI. Set further variables in it, or in hydra.launcher.setup."
        )
    return settings
