"""Check CUDA against the CPU, time the `paper` preset against transformers, and train the minimal models.

The models have the paper's width of 768 and a standard initialisation. If the command is stopped or killed,
run it again to resume. It needs `transformers`, but not Rust.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import Error
from .program import Setup, run

# What `--rehearse` changes in the `paper` preset, so that a CPU gets through every stage in a minute.
SMALL = {
    "model.width": 48,
    "model.feed_forward": 96,
    "train.batch": 16,
    "train.epochs": 2,
    "train.epoch_steps": 5,
    "task.test_chains": 16,
    "compute.engine": "libtorch",
    "compute.threads": 1,
}
# Two studies of the same runs, under the names by which `claims` looks for their tables.
STUDIES = {"minimal": ["metrics", "windows", "signatures", "profile", "heatmap"], "mechanism": ["explain"]}


def once(file: Path, stage: Callable[[], Mapping[str, Any]]) -> None:
    """Prints a stage's results, which are kept in a file so that a second call need not repeat it."""
    if not file.exists():
        partial = file.with_suffix(".partial")
        partial.write_text(json.dumps(stage(), indent=2))
        partial.replace(file)
    print(f"{file}:\n{file.read_text()}", flush=True)


def train_minimal_models(setup: Setup, out: Path, seeds: int) -> None:
    settings = {"preset": "paper", "model.layers": 6, "model.heads": 1, "record.capture": False}
    for name, tables in STUDIES.items():
        lines = [
            f"seeds = {list(range(1, seeds + 1))}",
            f"tables = {tables}",
            'axes.model.arch = ["albert", "bert"]',
            *(f"base.{setting}" for setting in setup.assignments(settings)),
        ]
        study = out / "analyses" / name / "study.toml"
        study.parent.mkdir(parents=True, exist_ok=True)
        study.write_text("\n".join(lines) + "\n")
        run("study", str(study), f"--runs={out / 'runs'}")
    print(f"To judge them: lego-interp claims --analyses {out / 'analyses'}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lego_interp.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, help="the output folder [default: gpu, or gpu-rehearsal]")
    parser.add_argument("--seeds", type=int, default=4, help="the number of seeds per model [default: 4]")
    parser.add_argument(
        "--precision", choices=["f32", "bf16"], default="f32", help="the precision of timing and training"
    )
    parser.add_argument("--rehearse", action="store_true", help="run every stage on the CPU, at a small size")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if not options.rehearse and not torch.cuda.is_available():
        sys.exit("error: this PyTorch sees no GPU; install torch==2.11.0 with CUDA, or pass --rehearse")
    if importlib.util.find_spec("transformers") is None:
        sys.exit("error: the timing needs its peer; run `pip install transformers`")
    from .agreement import agreement, agreement_of_jobs
    from .timing import timing

    setup = Setup("cpu" if options.rehearse else "cuda", options.precision, SMALL if options.rehearse else {})
    out = options.out or Path("gpu-rehearsal" if options.rehearse else "gpu")
    try:
        out.mkdir(parents=True, exist_ok=True)
        once(out / f"agreement-{setup.device}.json", lambda: agreement(setup.device))
        once(out / f"jobs-{setup.device}.json", lambda: agreement_of_jobs(setup.device))
        once(out / f"timing-{setup.device}-{setup.precision}.json", lambda: timing(setup))
        train_minimal_models(setup, out, options.seeds)
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
    except subprocess.CalledProcessError as error:
        # The program has said why.
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
