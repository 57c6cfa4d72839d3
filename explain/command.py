"""Dispatching the parsed options of `python -m explain`."""

import sys
from pathlib import Path

import torch
from jsonargparse import Namespace

import saliency_reports
from explain.checks import run_gaze_check
from explain.job import Job
from explain.missing_settings import collect_missing_settings
from explain.models import load_methods, load_model
from explain.processes import launch_processes
from explain.terminal import console, print_checks, print_sections
from pointlens.utils.directories import add_timestamp, create_unique_directory
from pointlens.utils.distributed import gather_objects, is_rank_zero
from pointlens.utils.errors import PointLensError, require
from saliency_reports.diagnostics import build_comparison_sections
from saliency_reports.text.finding_text import describe_comparison
from saliency_reports.text.terminal import build_findings_text


def run_command(options: Namespace) -> None:
    """Run what `options` request."""
    if options.draw:
        paths = saliency_reports.save_pictures(options.draw[0], options.draw[1:] or None)
        return console.print(f"{len(paths)} pictures are in {Path(options.draw[0], 'heatmaps')}")
    checkpoints = options.ckpt if isinstance(options.ckpt, list) else [options.ckpt]
    require(options.ckpt, "Pass --ckpt FILE, or try --ckpt pretrained:dgcnn --input example:chair.")
    require(len(checkpoints) <= 2, "--ckpt takes one model, or two to compare.")
    require(
        len(checkpoints) == 1 or not (options.gaze or options.analyse or options.fill_cache),
        "--gaze, --analyse and --fill-cache take one model.",
    )
    device = launch_processes(options.trainer)
    console.quiet = not is_rank_zero()
    options, *others = (options.clone().update(str(path), "ckpt") for path in checkpoints)
    if options.gaze or options.analyse:
        return _run_analysis(options, device)
    job = _create_job(options, device)
    if options.fill_cache:
        failures = job.fill_cache()
    elif others:
        # The first model selects the shapes, from its own dataset.
        unfiltered = others[0].update(Namespace(all=True, classes=None, errors=None))
        failures = _compare_models(job, _create_job(unfiltered, device, job))
    else:
        failures = job.run(_create_output_directory(options))
    require(not failures, f"{len(failures)} of {len(job.inputs)} shapes failed.")


def _create_job(options: Namespace, device: torch.device, first: Job | None = None) -> Job:
    try:
        return Job(options, device, first)
    except PointLensError as error:
        raise collect_missing_settings(
            error, options, sys.argv[1:], lambda trial: Job(trial, device, first)
        ) from error


def _run_analysis(options: Namespace, device: torch.device) -> None:
    classifier = load_model(options, device).classifier
    output_directory = Path(options.analyse or _create_output_directory(options))
    if is_rank_zero() and options.gaze:
        print_checks(run_gaze_check(options, classifier, load_methods(options)), output_directory)
    elif is_rank_zero():
        findings = saliency_reports.analyse(output_directory, classifier, options.parts or ())
        summary = saliency_reports.load_summary(output_directory / "summary.json")
        text = build_findings_text(summary, findings["groups"])
        console.print(f"Report: {output_directory / 'report.html'}", text)


def _compare_models(first: Job, second: Job) -> set[str]:
    """Run both jobs on the inputs of `first`, and return the names of those that failed."""
    require(
        first.class_names == second.class_names,
        "The two models have different classes, or a different class order. See --class_names.",
    )
    output_directory = _create_output_directory(first.options)
    a, b = output_directory / "a", output_directory / "b"
    failures = gather_objects(first.run(a, a))[0] | second.run(b, a)
    if not is_rank_zero():
        return set()
    rows = saliency_reports.compare(
        a, b, output_directory, [j.options.ckpt for j in (first, second)]
    )
    print_sections(build_comparison_sections(a, b))
    page = output_directory / "comparison.html"
    console.print(f"\n{describe_comparison(rows)}\nComparison: {page}")
    return failures


def _create_output_directory(options: Namespace) -> Path:
    if options.out:
        return Path(options.out)
    name = add_timestamp("explain")
    directory = create_unique_directory(Path("results"), name) if is_rank_zero() else Path()
    return gather_objects(directory)[0]
