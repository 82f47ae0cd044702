"""Hand a model on: as an ONNX graph, as a tsr model file, or through MLflow's registry.

tsr export latest --out signs.onnx
tsr export latest --out signs.safetensors
tsr export latest --register signs
"""

import shlex
from pathlib import Path

from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.models import add_model_options, chosen_model
from tsr.errors import InputError
from tsr.files import write_file


def run(arguments: list[str]) -> int:
    parser = Parser("export", __doc__, config_dir=True)
    parser.add_argument("run", nargs="?", metavar="RUN", help=f"{REFERENCE}; none for the shipped model")
    add_model_options(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="ending in .onnx or .safetensors")
    parser.add_argument("--register", metavar="NAME", help="add the model to the registry, under this name")
    options = parser.read(arguments)
    suffix = options.out and options.out.suffix.lower()
    if options.out is None and options.register is None:
        parser.error("say where the model goes, with --out or --register")
    if options.out and suffix not in (".onnx", ".safetensors"):
        parser.error(f"--out is {options.out}, but should end in .onnx or .safetensors")
    if options.register is not None and options.run is None:
        parser.error("--register needs a run")
    chosen = chosen_model(options)
    if suffix == ".onnx":
        from tsr.inference.onnx_export import to_onnx

        exported = to_onnx(chosen.classifier)
        write_file(options.out, exported.content)
        print(f"wrote {options.out}. onnxruntime's probabilities are within {exported.difference:.0e} of the model's.")
        print(f"For each image: {exported.first}")
    elif suffix:
        write_file(options.out, chosen.classifier.to_bytes())
        print(f"wrote {options.out}")
    if chosen.run and options.register is not None:
        from tsr.tracking.registry import register

        if not chosen.writable:
            raise InputError("the store is read-only, so nothing can be registered in it.")
        uri = register(chosen.run, chosen.classifier.to_bytes(), options.register, options.whole)
        print(f"registered {uri}. To serve it:")
        setting = _store_setting(chosen.run.client.tracking_uri)
        print(f"{setting}mlflow models serve --model-uri {shlex.quote(uri)} --env-manager local")
    return 0


def _store_setting(uri: str) -> str:
    """MLflow's own commands do not know tsr's default store. A server's address is in the environment already."""
    return f"MLFLOW_TRACKING_URI={shlex.quote(uri)} " if uri.startswith("sqlite:") else ""
