"""`eval` and `doctor`."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from dualsplat.cli.command import AddCommand


def register(add: AddCommand) -> None:
    scoring = add("eval", _eval)
    scoring.add_argument("run", metavar="RUN", type=Path, help="a run folder, or a splat file")
    scoring.add_argument("heldout", metavar="HELDOUT", type=Path, help="a capture of unseen photos, in the same frame")
    scoring.add_argument("--side", metavar="N", type=int, default=480, help="longest image side (default: 480)")
    scoring.add_argument("--json", action="store_true", help="print JSON")

    doctor = add("doctor", _doctor)
    doctor.add_argument("--json", action="store_true", help="print JSON")
    doctor.add_argument("--models", metavar="DIR", help="folder that holds the pretrained models")


def _eval(options: argparse.Namespace) -> None:
    """Score a run against photos that it has not seen."""
    from dualsplat.evaluation import evaluate

    scores = evaluate(options.run, options.heldout, options.side)
    for warning in scores.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(json.dumps(asdict(scores)) if options.json else scores)


def _doctor(options: argparse.Namespace) -> int:
    """Check the device, the engine and the models, and say how to fix each problem."""
    from dualsplat.doctor import examine

    findings = []
    for finding in examine(options.models):
        findings.append(finding)
        if not options.json:
            print(f"{finding.verdict:<8}{finding.subject}: {finding.text}", flush=True)
    if options.json:
        print(json.dumps([asdict(finding) for finding in findings]))
    return 1 if any(finding.verdict == "problem" for finding in findings) else 0
