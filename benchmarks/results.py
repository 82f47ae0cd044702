"""Regenerate the tables of docs/results.md, after running those of its sweeps that the store lacks.

python benchmarks/results.py --pickles DIR --native DIR [--photos DIR]
"""

import argparse
import csv
import io
import os
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tsr.analysis.effects import effects
from tsr.analysis.evaluation import Evaluation
from tsr.analysis.groups import Group
from tsr.analysis.robustness import robustness
from tsr.analysis.scores import per_class
from tsr.analysis.tables import to_markdown
from tsr.data.images import fit, read_image
from tsr.data.sources import gtsrb
from tsr.figures.evaluation import size_verdict
from tsr.figures.report_tables import comparison_table, group_table
from tsr.inference.classifier import Classifier
from tsr.inference.predictions import Predictions
from tsr.reports.collect import collect
from tsr.tracking.artifacts import MODEL
from tsr.tracking.record import FINISHED, SWEEP, RunRecord, Tag
from tsr.tracking.store import open_store

PAGE = Path(__file__).parents[1] / "docs/results.md"
STUDY = Path(__file__).resolve().parents[1] / "examples/rare_classes"
REFERENCE = "-m experiment=lenet,gray_net seed=0,1,2"
FAST = "-m experiment=fast seed=0,1,2,3,4"
RECORD = "-m experiment=record seed=0,1,2,3,4"
PLAINER = "mix=none callbacks=none ~callbacks.ema augmentation=wide"
ABLATIONS = (
    "augmentation=none",
    "optimizer=adamw optimizer.lr=0.005",
    "scheduler=none",
    "scaling=symmetric",
)


class Results:
    def __init__(self, pickles: Path, native: Path, photos: Path | None) -> None:
        self.pickles, self.native, self.photos = pickles, native, photos
        self.store = open_store(create=True)

    def sweep(self, arguments: str, root: Path | None = None) -> list[Group]:
        words = shlex.split(arguments)
        for _ in range(2):
            for record in self.store.search(f"tags.`{Tag.KIND}` = '{SWEEP}' AND attributes.status = '{FINISHED}'"):
                if {*shlex.split(record.tags[Tag.COMMAND])[2:], "-m"} == {*words, "-m"}:
                    return collect(self.store, [record]).groups
            environment = os.environ | {"TSR_DATA": str(root or self.pickles)}
            subprocess.run([sys.executable, "-m", "tsr", "train", *words], env=environment, check=True)
        raise RuntimeError(f"tsr train {arguments} left no finished sweep")

    def trials(self, experiment: str) -> list[RunRecord]:
        found = [trial for group in self.sweep(FAST if experiment == "fast" else REFERENCE) for trial in group.trials]
        return [trial for trial in found if trial.params["experiment"] == experiment]

    def recipes(self) -> str:
        rows = []
        for experiment in ("fast", "lenet", "gray_net"):
            trials = self.trials(experiment)
            costs = trials[0].metrics
            rows.append(
                {
                    "experiment": experiment,
                    "test %, mean": percent([statistics.mean(values(trials, "test_acc"))]),
                    "by seed, from 0": percent(values(trials, "test_acc")),
                    "val %, by seed": percent(values(trials, "val_acc")) or "none",
                    "epochs": ", ".join(f"{n:.0f}" for n in dict.fromkeys(values(trials, "epochs"))),
                    "seconds, by seed": ", ".join(f"{n:.0f}" for n in values(trials, "seconds")),
                    "parameters": f"{costs['parameters'] / 1e6:.2f} M",
                    "multiply-adds": f"{costs['multiply_adds'] / 1e6:.1f} M",
                }
            )
        return to_markdown(rows)

    def record(self) -> str:
        rows = []
        for name, change in {"record": "", "without mirroring, mixup and averaging": PLAINER}.items():
            (group,) = self.sweep(f"{RECORD} {change}", self.native)
            scores = values(group.trials, "test_acc")
            mean = percent([statistics.mean(scores)])
            rows.append({"recipe": name, "test %, mean": mean, "by seed, from 0": percent(scores)})
        return to_markdown(rows)

    def ablation(self) -> str:
        variants = {"none": self.trials("fast")}
        for change in ABLATIONS:
            (group,) = self.sweep(f"-m experiment=fast trainer.test=false seed=0,1 {change}")
            variants[change] = group.trials
        scores = {change: values(trials, "val_acc") for change, trials in variants.items()}
        return to_markdown(
            [
                {"change": c, "val %, mean": percent([statistics.mean(s)]), "by seed, from 0": percent(s)}
                for c, s in scores.items()
            ]
        )

    def question(self, experiment: str, paired: bool = True) -> str:
        groups = self.sweep(f"experiment={experiment}")
        tables = [[{key: value for key, value in row.items() if key != "seconds"} for row in group_table(groups)]]
        return "\n\n".join(map(to_markdown, [*tables, *(map(comparison_table, effects(groups)) if paired else ())]))

    def remedies(self) -> str:
        groups = self.sweep(f"-m --config-dir {shlex.quote(str(STUDY))} remedy=glob(*) seed=0,1,2")
        smallest, rows = np.argsort(gtsrb(self.pickles).train.class_counts, kind="stable")[:10], []
        for group, row in zip(groups, group_table(groups), strict=True):
            trials = sorted(group.trials, key=lambda trial: trial.swept["seed"])
            tested = (Predictions.from_bytes(self.store.run(t.id).read("test/predictions.npz")) for t in trials)
            rare = [scores[label].f1 or 0 for scores in map(per_class, tested) for label in smallest]
            rows.append(
                {key: value for key, value in row.items() if key == "remedy" or key.endswith("F1 %")}
                | {"test F1 %, by seed": percent(values(trials, "test_f1"))}
                | {"test F1 %, 10 smallest classes": percent([statistics.mean(rare)])}
                | {"test accuracy %": percent([statistics.mean(values(trials, "test_acc"))])}
            )
        pairs = [row for row in comparison_table(*effects(groups)) if "rotation" in row.values()]
        return f"{to_markdown(rows)}\n\n{to_markdown(pairs)}"

    def spread(self) -> str:
        groups = self.sweep("experiment=preprocessing")
        spreads = {name: [100 * statistics.stdev(g.values(f"{name}_acc")) for g in groups] for name in ("val", "test")}
        return to_markdown(
            [
                {"standard deviation, points": name}
                | {g.settings["preprocessing"]: f"{s:.2f}" for g, s in zip(groups, row, strict=True)}
                for name, row in spreads.items()
            ]
        )

    def rare_classes(self) -> str:
        counts, rows = gtsrb(self.pickles).train.class_counts, []
        for experiment in ("gray_net", "lenet", "fast"):
            predictions = Predictions.from_bytes(
                self.store.run(self.trials(experiment)[0].id).read("test/predictions.npz")
            )
            evaluation = Evaluation(predictions, np.empty(0), counts, [])
            recalls = [recall for _, recall, _ in sorted(evaluation.recall_by_size, key=lambda row: row[0])]
            rows.append(
                {
                    "experiment": experiment,
                    "recall %, 10 smallest classes": percent([statistics.mean(recalls[:10])]),
                    "10 largest": percent([statistics.mean(recalls[-10:])]),
                    "over all 43": size_verdict(evaluation.size_correlation),
                }
            )
        return to_markdown(rows)

    def classifier(self, experiment: str) -> Classifier:
        return Classifier.from_bytes(self.store.run(self.trials(experiment)[0].id).read(MODEL))

    def distortions(self) -> str:
        test = gtsrb(self.pickles).test
        assert test is not None
        return to_markdown(
            [
                {
                    "distortion": f"{result.name}, {result.unit}",
                    "levels": ", ".join(f"{level:g}" for level in result.accuracies),
                    "test % at each": percent([estimate.value for estimate in result.accuracies.values()], 0),
                }
                for result in robustness(self.classifier("lenet"), test)
            ]
        )

    def web_photos(self) -> str:
        """The folder's labels.csv has the columns file, class_id and framing."""
        assert self.photos
        listed, rows = list(csv.DictReader((self.photos / "labels.csv").read_text().splitlines())), []
        labels, framings = (
            np.array([int(row["class_id"]) for row in listed]),
            np.array([row["framing"] for row in listed]),
        )
        photos = [read_image(io.BytesIO((self.photos / row["file"]).read_bytes())) for row in listed]
        for experiment in ("gray_net", "lenet", "fast"):
            classifier = self.classifier(experiment)
            prepared = classifier.preprocessing(np.stack([fit(photo, classifier.blueprint.size) for photo in photos]))
            right = classifier.probabilities(prepared).argmax(1) == labels
            counts = {str(f): f"{right[framings == f].sum()} of {(framings == f).sum()}" for f in np.unique(framings)}
            rows.append({"experiment": experiment, **counts})
        return to_markdown(rows)


def values(trials: Sequence[RunRecord], metric: str) -> list[float]:
    return [trial.metrics[metric] for trial in trials if metric in trial.metrics]


def percent(shares: Sequence[float], digits: int = 2) -> str:
    return ", ".join(f"{100 * share:.{digits}f}" for share in shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pickles", type=Path, required=True, help="GTSRB at 32 px")
    parser.add_argument("--native", type=Path, required=True, help="GTSRB at native size")
    parser.add_argument("--photos", type=Path, help="photos of signs; without them, their table stays as it is")
    parser.add_argument("tables", nargs="*", help="by default, all of them")
    options = parser.parse_args()
    results = Results(options.pickles, options.native, options.photos)
    tables: dict[str, Callable[[], str]] = {
        "recipes": results.recipes,
        "record": results.record,
        "ablation": results.ablation,
        "preprocessing": lambda: results.question("preprocessing"),
        "dropout": lambda: results.question("dropout"),
        "balancing": lambda: results.question("balancing"),
        "optimizers": lambda: results.question("optimizers", paired=False),
        "remedies": results.remedies,
        "spread": results.spread,
        "rare-classes": results.rare_classes,
        "distortions": results.distortions,
        **({"web-photos": results.web_photos} if options.photos else {}),
    }
    for name in options.tables or tables:
        table = tables[name]()
        before, _, after = re.split(
            f"(?<=<!-- {name} -->)(.*?)(?=<!-- end -->)", PAGE.read_text(), maxsplit=1, flags=re.S
        )
        PAGE.write_text(f"{before}\n{table}\n{after}")


if __name__ == "__main__":
    main()
