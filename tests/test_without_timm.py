"""timm is optional, and costs nothing where it is not used. tests/backbones has the rest."""

import subprocess
import sys

import pytest
from cli import TINY

from tsr.config.compose import Composer
from tsr.errors import InputError
from tsr.runs.rehearsal import try_components


def test_the_extra_is_named(empty):
    refusal = empty.refuses("train", *TINY, "model=timm", before="sys.modules['timm'] = None")
    assert refusal.endswith("timm is not installed. In a checkout of tsr, run: pip install '.[timm]'")


def test_only_a_backbone_has_a_scaling_of_its_own():
    with pytest.raises(InputError, match="Set scaling=symmetric"):
        try_components(Composer().config(["scaling=model"]))


def test_composing_another_model_imports_no_heavy_library():
    program = "import sys, tsr.config.compose as c; c.Composer().config(['model=signnet']); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "hydra" in imported and not {"torch", "timm", "huggingface_hub"} & set(imported)
