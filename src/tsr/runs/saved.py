"""Taking up a saved config, which may be someone else's."""

from tsr.config.schema import RunConfig
from tsr.inference.budget import check_transforms
from tsr.runs.provenance import user_code
from tsr.runs.rehearsal import try_components


def try_saved(configs: list[RunConfig]) -> None:
    """Try the components before any data is read. The classifier bounds its own parts, and this the others."""
    for config in configs:
        check_transforms(config.augmentation, "augmentation", config.data.size)
        try_components(config)
    user_code(configs)  # noted as it was imported, before it can be edited
