"""Hand a model on: as an ONNX graph, as a tsr model file, or through MLflow's registry.

tsr export latest --out signs.onnx
tsr export latest --out signs.onnx --detector --int8
tsr export latest --out signs.safetensors
tsr export latest --register signs
"""

import shlex
from argparse import Namespace
from pathlib import Path

from tsr.cli.arguments import REFERENCE, Parser
from tsr.cli.models import Chosen, add_model_options, chosen_model
from tsr.cli.tables import print_rows
from tsr.errors import InputError
from tsr.files import write_file


def run(arguments: list[str]) -> int:
    parser = Parser("export", __doc__, config_dir=True)
    parser.add_argument("run", nargs="?", metavar="RUN", help=f"{REFERENCE}; none for the shipped model")
    parser.add_argument("overrides", nargs="*", default=[], metavar="OVERRIDE", help="other data for --int8")
    add_model_options(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="ending in .onnx or .safetensors")
    parser.add_argument("--register", metavar="NAME", help="add the model to the registry, under this name")
    parser.add_argument("--detector", action="store_true", help="a graph from a whole frame to its named signs")
    parser.add_argument("--int8", action="store_true", help="quantise the graph, and say what that changes")
    options = parser.read(arguments)
    if "=" in (options.run or ""):
        options.run, options.overrides = None, [options.run, *options.overrides]
    suffix = options.out and options.out.suffix.lower()
    if options.out is None and options.register is None:
        parser.error("say where the model goes, with --out or --register")
    if options.out and suffix not in (".onnx", ".safetensors"):
        parser.error(f"--out is {options.out}, but should end in .onnx or .safetensors")
    if options.register is not None and options.run is None:
        parser.error("--register needs a run")
    if (options.detector or options.int8) and suffix != ".onnx":
        parser.error("--detector and --int8 need an --out that ends in .onnx")
    if options.detector and options.whole:
        parser.error("--whole leaves out the detector, so it cannot go with --detector")
    if options.overrides and not options.int8:
        parser.error(f"unexpected {options.overrides[0]}: only --int8 takes data")
    chosen = chosen_model(options)
    if suffix == ".onnx":
        _write_graph(chosen, options)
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


def _write_graph(chosen: Chosen, options: Namespace) -> None:
    from tsr.inference.onnx_export import classifier_to_onnx, detector_to_onnx
    from tsr.inference.recogniser import Recogniser

    if options.int8:
        from tsr.config.compose import Composer
        from tsr.reports.quantise import quantise, trial_for

        trial = trial_for(
            chosen.classifier, options.detector, chosen.run, options.overrides, Composer(options.config_dir)
        )
    if options.detector:
        content, first, difference, signs = detector_to_onnx(Recogniser(chosen.classifier))
        checked = f"it finds the model's {signs} signs in drawn scenes, with scores within {difference:.0e}."
    else:
        content, first, difference, _ = classifier_to_onnx(chosen.classifier)
        checked = f"its probabilities are within {difference:.0e} of the model's."
    if options.int8:
        content, rows = quantise(content, trial)
    write_file(options.out, content)
    print(f"wrote {options.out}. {'Before quantising, in' if options.int8 else 'In'} onnxruntime {checked}")
    print(f"For each image: {first}")
    if options.int8:
        print()
        print_rows(rows)
        print(trial.method)


def _store_setting(uri: str) -> str:
    """MLflow's own commands do not know tsr's default store. A server's address is in the environment already."""
    return f"MLFLOW_TRACKING_URI={shlex.quote(uri)} " if uri.startswith("sqlite:") else ""
