"""`--remove`, `--robustness` and `--training_data`: their inputs, and what is stored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jsonargparse import Namespace

from explain.inputs import list_dataset_inputs
from explainers import Classifier
from explainers.analysis.aggregation import list_candidate_heatmaps
from explainers.analysis.findings import Shortcut
from explainers.diagnostics import influence, robustness
from explainers.diagnostics.removal import evaluate_removal
from explainers.inputs.sample import LazySample, Sample
from explainers.results import ExplainedShape
from explainers.targets import ClassTarget, Region, Versus
from point_geometry.boxes import Box
from pointlens.utils.errors import PointLensError, require
from saliency_reports import ResultFolder
from saliency_reports.diagnostics.figures import save_robustness_plot, save_sample_rows
from saliency_reports.diagnostics.sections import get_figure_path

if TYPE_CHECKING:
    from datamodules import ShapeDataModule

MIN_TEST_SHAPES = 400
"""Accuracy is measured on at least this many of a dataset's shapes, whatever was explained."""
MAX_SHAPES, LISTED_SHAPES, DRAWN_ROWS = 50, 10, 6


def run_diagnostics(
    options: Namespace,
    classifier: Classifier,
    inputs: Sequence[LazySample],
    results: ResultFolder,
    *,
    data: ShapeDataModule | None = None,
    training_data: ShapeDataModule | None = None,
    reference: ResultFolder | None = None,
) -> None:
    """Run the analyses that `options` request, and store them with their figures in `results`.

    Args:
        options: The command's options.
        classifier: The model.
        inputs: The explained inputs.
        results: Their results, with the findings.
        data: The dataset that the inputs came from, if any.
        training_data: The dataset whose training split is traced, if that was requested.
        reference: When two models are compared, the first one's results, also for that model.
    """
    findings = (reference or results).findings()
    shortcuts = [s for s in (findings["shortcuts"] if findings else ()) if s.get("patches")]
    run = _Run(classifier, inputs, results, data, shortcuts, options.seed)
    stored: dict[str, Any] = {}
    with classifier.session(options.seed):
        if options.remove:
            region = _parse_region(options.remove, data.part_names if data else options.parts or ())
            table = evaluate_removal(classifier, [i.load() for i in inputs], region, seed=run.seed)
            stored["removal"] = table.dropna().to_dict("records")
        if options.robustness or (reference and run.test_samples):
            stored |= {"robustness": run.measure_robustness(), "shortcuts": run.test_shortcuts()}
        if training_data:
            stored |= run.trace(training_data)
    if stored:
        results.save_analysis("diagnostics", (results.load_analysis("diagnostics") or {}) | stored)


def _parse_region(words: Sequence[str], part_names: Sequence[str]) -> Any:
    text = " ".join(words)
    try:
        if text in part_names or text.removeprefix("-").isdecimal():
            return part_names.index(text) if text in part_names else int(text)
        if Path(text).suffix == ".npy":
            return np.load(text).astype(bool)
        match list(map(float, words)):
            case [x, y, z, radius]:
                return Region(centre=(x, y, z), radius=radius)
            case [x, y, z, length, width, height, heading]:
                return Box((x, y, z), (length, width, height), heading)
        raise ValueError(f"got {len(words)} numbers")
    except (OSError, ValueError) as error:
        raise PointLensError(
            f"--remove {text}: {error}. Give X Y Z RADIUS, X Y Z L W H HEADING, a mask .npy, or "
            f"a part: {', '.join(part_names) or 'its number, with --parts'}."
        ) from error


@dataclass
class _Run:
    classifier: Classifier
    inputs: Sequence[LazySample]
    results: ResultFolder
    data: ShapeDataModule | None
    shortcuts: Sequence[Shortcut]
    seed: int

    @cached_property
    def shapes(self) -> list[ExplainedShape]:
        """Some of the explained shapes, with all misclassified ones first."""
        records = sorted(self.results.records(), key=lambda record: not record.misclassified)
        return [record.load(geometry=False) for record in records[:MIN_TEST_SHAPES]]

    @property
    def is_classification(self) -> bool:
        return any(shape.kind == "class" for shape in self.shapes)

    @cached_property
    def test_samples(self) -> list[Sample]:
        """The labelled samples on which accuracy is measured. Empty for a model without classes."""
        if not self.is_classification:
            return []
        inputs = self.inputs
        if self.data:
            test = self.data.split("test").balanced(max(MIN_TEST_SHAPES, len(inputs)), self.seed)
            inputs = list_dataset_inputs(self.data, test, self.classifier, self.seed)
        samples = (replace(item.load(), target=None, source=None) for item in inputs)
        return [sample for sample in samples if sample.label is not None]

    def measure_robustness(self) -> dict[str, Any]:
        samples, names = self.test_samples, self.results.class_names
        require(samples, "--robustness needs a classifier, and a dataset or class directories.")
        labels = [sample.label or 0 for sample in samples]
        table = robustness.evaluate_robustness(
            self.classifier, samples, labels, by_class=True, seed=self.seed
        )
        weighted = table.assign(
            accuracy=table["accuracy"] * np.bincount(labels)[table["label"]] / len(labels)
        )
        overall = weighted.groupby(["corruption", "severity", "level"], sort=False, as_index=False)
        rows = overall["accuracy"].sum().to_dict("records")
        save_robustness_plot(get_figure_path(self.results.path, "robustness"), rows)
        by_class = table.pivot_table("accuracy", "label", "corruption", sort=False)
        drops = by_class.rsub(by_class.pop("none"), axis=0).rename(index=names.__getitem__)
        return {
            "count": len(samples),
            "rows": rows,
            "class_drops": {
                name: drops[name].sort_values(ascending=False).to_dict() for name in drops
            },
            "occlusion": self._correlate_occlusions(),
        }

    def _correlate_occlusions(self) -> dict[str, Any] | None:
        rng = np.random.default_rng(self.seed)
        pairs = [
            robustness.correlate_occlusions(self.classifier, shape.subject, heatmap, rng)
            for shape in self.shapes[:MAX_SHAPES]
            for heatmap in list_candidate_heatmaps(shape, shape.target_key)[:1]
        ]
        if not (pairs := [pair for pair in pairs if np.isfinite(pair).all()]):
            return None
        for_map, control = np.mean(pairs, axis=0).tolist()
        return {"count": len(pairs), "map": for_map, "control": control}

    def test_shortcuts(self) -> list[dict[str, Any]]:
        rows = []
        for shortcut in self.shortcuts:
            label = self.results.class_names.index(shortcut["class"])
            samples = [sample for sample in self.test_samples if sample.label != label]
            baseline, success = (
                (self.classifier.predict([s.cloud for s in group]).argmax(1) == label)
                .float()
                .mean()
                .item()
                for group in (samples, robustness.insert_shortcut(samples, shortcut, self.seed))
            )
            rows.append(
                {
                    "class": shortcut["class"],
                    "count": len(samples),
                    "baseline": baseline,
                    "success": success,
                }
            )
        return rows

    def trace(self, data: ShapeDataModule) -> dict[str, Any]:
        require(self.is_classification, "--training_data needs a classifier.")
        names, groups = self.results.class_names, self._group_queries()
        data.prepare_data()
        train = list_dataset_inputs(data, data.split("train"), self.classifier, self.seed)
        chunks = ([i.load() for i in c] for c in batched(train, influence.CHUNK_SIZE, strict=False))
        queries = [sample for samples in groups.values() for sample in samples]
        scores, log_odds, rivals = influence.trace_training_data(
            self.classifier, queries, chunks, self.seed
        )

        def describe(row: int, **values: Any) -> tuple[Sample, dict[str, Any]]:
            sample = train[row].load()
            return sample, {"name": sample.name, "label": names[sample.label or 0], **values}

        entries, figure_rows = [], []
        ends = np.cumsum([len(samples) for samples in groups.values()])
        for (title, samples), block in zip(
            groups.items(), np.split(scores, ends[:-1]), strict=True
        ):
            mean = block.mean(axis=0)
            order = mean.argsort()
            supporting, opposing = (
                [
                    describe(row, score=float(mean[row]))
                    for row in rows[:LISTED_SHAPES]
                    if sign * mean[row] > 0
                ]
                for sign, rows in ((1, order[::-1]), (-1, order))
            )
            entries.append(
                {
                    "title": title,
                    "supporting": [e for _, e in supporting],
                    "opposing": [e for _, e in opposing],
                }
            )
            drawn = [
                (s, f"{e['label']} {e['score']:+.2f}") for s, e in supporting[:4] + opposing[:2]
            ]
            figure_rows.append((title, [(samples[0], "explained"), *drawn]))
        save_sample_rows(get_figure_path(self.results.path, "influence"), figure_rows[:DRAWN_ROWS])

        suspects = [
            describe(row, predicted=names[rivals[row]], log_odds=float(log_odds[row]))
            for row in (-log_odds).argsort()[:MAX_SHAPES]
            if log_odds[row] > 0
        ]
        if drawn := [(s, f"{e['label']}, predicted {e['predicted']}") for s, e in suspects[:7]]:
            save_sample_rows(get_figure_path(self.results.path, "labels"), [("", drawn)])
        return {"influence": entries, "labels": [entry for _, entry in suspects]}

    def _group_queries(self) -> dict[str, list[Sample]]:
        """Return the samples to trace by title: shortcuts, confused pairs, then single shapes."""
        names, pairs, groups = self.results.class_names, defaultdict(list), {}
        for shortcut in self.shortcuts:
            label = names.index(shortcut["class"])
            others = [s.subject for s in self.shapes if s.predicted != label][:MAX_SHAPES]
            if inserted := robustness.insert_shortcut(others, shortcut, self.seed):
                groups[f"Shortcut for {names[label]}"] = [
                    replace(s, target=ClassTarget(label)) for s in inserted
                ]
        for shape in (shape for shape in self.shapes if shape.misclassified):
            title = f"{names[shape.label or 0]} predicted as {names[shape.predicted]}"
            pairs[title].append(replace(shape.subject, target=Versus(*shape.error_key)))
        groups |= dict(sorted(pairs.items(), key=lambda pair: -len(pair[1])))
        for shape in self.shapes[:MAX_SHAPES]:
            target = (
                ClassTarget(shape.target) if shape.versus is None else Versus(*shape.target_key)
            )
            groups[f"{shape.name} as {names[shape.target]}"] = [
                replace(shape.subject, target=target)
            ]
        return groups
