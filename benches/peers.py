"""Time LEGO's models beside Hugging Face `transformers`: the same model, batch and core, taking turns."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tomllib
import torch
from hf_model import Reference
from hf_patching import Patcher
from processes import measure
from project import PROGRAM, ROOT
from report import PRECISIONS, add_steps, chosen, describe_machine, for_peer, one_core_each, steps_table

DROPOUT = "--set model.dropout=0.1 --set model.attention_dropout=0.1"
#: Each name has its row's title, and our flags.
TRAINING = {
    "compact": ("Step of `compact`", "--preset compact"),
    "tokens": ("Step of `tokens`", "--preset tokens"),
    "dropout": ("Step of `compact` with dropout", f"--preset compact {DROPOUT}"),
    "wide": (
        "Step of `paper` with 2 layers, batch 16",
        "--preset paper --set model.layers=2 --set train.batch=16",
    ),
}
CAPTURED, PAIRS = 1000, 256
CAPTURE = {"capture": (f"All attention of {CAPTURED:,} inputs, `tokens`", "--preset tokens")}
PATCHING = {"patching": (f"Patching each layer and clause of {PAIRS} pairs, `run7`", "run7")}
ROWS = TRAINING | CAPTURE | PATCHING
#: Each runner takes this long in each round, or one call.
SECONDS = 0.2
ROUNDS = 7
#: A row takes no further round after this many seconds.
PATIENCE = 15
Timer = Callable[[], float]
#: Each runner's seconds, and the operations of our matrix products.
Result = tuple[dict[str, float], float]


def ours(flags: str, seconds: float) -> Any:
    """The report of our own benchmark."""
    command = [str(PROGRAM), "bench", "--threads=1", "--json", f"--seconds={seconds}", *flags.split()]
    return json.loads(subprocess.check_output(command))


def median_seconds(work: Callable[[], object], seconds: float) -> float:
    """As lego-interp times itself: the median of at least one call."""
    times: list[float] = []
    while sum(times) < seconds or not times:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def random_tokens(config: dict[str, Any], inputs: int) -> torch.Tensor:
    """Ids in the shape of real ones. The peers are not charged for making chains, though we are."""
    clauses = config["task"]["length"]
    shape = (clauses, 3) if config["task"]["encoding"] == "compact" else (5 * clauses + 2, 1)
    return torch.randint(37, (inputs, *shape))


def training_step(config: dict[str, Any], attention: str, compiled: bool, bf16: bool) -> Callable[[], None]:
    """One whole step of `transformers`, already warmed up."""
    train, supervised = config["train"], config["task"]["supervised"]
    model = Reference(config, attention).train()
    tokens = random_tokens(config, train["batch"])
    readout = torch.arange(supervised).expand(train["batch"], -1)
    labels = torch.randint(6, (train["batch"] * supervised,))
    weights = list(model.tensors().values())
    optimizer = torch.optim.Adam(weights, 1e-5, fused=True)
    forward = torch.compile(model.read_out, dynamic=False) if compiled else model.read_out

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            logits = forward(tokens, readout)
        torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels).backward()
        if train["clip"]:
            torch.nn.utils.clip_grad_norm_(weights, train["clip"], foreach=True)
        optimizer.step()

    step()
    return step


def capture(config: dict[str, Any], batch: int) -> Callable[[], None]:
    """`output_attentions=True` over all the inputs, so many at a time."""
    model, tokens = Reference(config).eval(), random_tokens(config, CAPTURED)

    def run() -> None:
        with torch.inference_mode():
            for piece in tokens.split(batch):
                model(piece, output_attentions=True)

    return run


def race(runners: dict[str, Timer]) -> dict[str, float]:
    """Each runner's median over the rounds. A runner's name ends with its precision."""
    laps = {name: [timer()] for name, timer in runners.items()}

    def may_win(name: str) -> bool:
        """A peer that starts far behind the best in its precision would only take time."""
        rivals = [own[0] for other, own in laps.items() if "ours" not in other and other[-3:] == name[-3:]]
        return laps[name][0] < 2 * min(rivals) or "ours" in name

    began = time.perf_counter()
    for _ in range(1, ROUNDS):
        for name in filter(may_win, runners):
            laps[name].append(runners[name]())
        if time.perf_counter() - began > PATIENCE:
            break
    return {name: statistics.median(own) for name, own in laps.items()}


def own_time(flags: str, key: str) -> float:
    """One figure of our report."""
    return float(ours(flags, SECONDS)[key])


def pass_operations(config: dict[str, Any]) -> float:
    """Those of one chain's way through all layers."""
    model, tokens = config["model"], random_tokens(config, 1).shape[1]
    width = model["width"]
    return float(2 * model["layers"] * tokens * width * (4 * width + 2 * model["feed_forward"] + 2 * tokens))


def race_training(flags: str) -> Result:
    report = ours(flags, 0)
    runners: dict[str, Timer] = {}
    for precision in PRECISIONS:
        runners[f"ours, {precision}"] = partial(
            own_time, f"{flags} --precision {precision}", "seconds_per_step"
        )
        for label, attention in [("eager", "eager"), ("SDPA", "sdpa"), ("compiled", "eager")]:
            step = training_step(report["config"], attention, label == "compiled", precision == "bf16")
            runners[f"{label}, {precision}"] = partial(median_seconds, step, SECONDS)
    return race(runners), 1e9 * report["gflops"] * report["seconds_per_step"]


def race_capture(flags: str) -> Result:
    """The peer may choose its batch size."""
    config = ours(flags, 0)["config"]
    runners: dict[str, Timer] = {
        "ours, f32": partial(own_time, f"{flags} --capture {CAPTURED}", "capture_seconds")
    }
    for size in [50, 250, 1000]:
        runners[f"batches of {size}, f32"] = partial(median_seconds, capture(config, size), SECONDS)
    # The last layer ends at its pattern, and the one head's matrices are folded.
    model, tokens = config["model"], random_tokens(config, 1).shape[1]
    scores = 2 * tokens * model["width"] * (model["width"] + tokens)
    layer = 2 * scores + 4 * tokens * model["width"] * model["feed_forward"]
    return race(runners), CAPTURED * ((model["layers"] - 1) * layer + scores)


def race_patching(name: str) -> Result:
    """Ours is the whole command, less the time that it takes for one pair."""
    patcher, run = Patcher(name, PAIRS), ROOT / "checkpoints" / name
    patch = [str(PROGRAM), "patch", f"--ckpt={run}", "--direction=denoise", "--inputs"]

    def whole(pairs: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return median_seconds(lambda: subprocess.check_output([*patch, str(pairs)], cwd=folder), 0)

    with torch.inference_mode():
        hooks = partial(median_seconds, patcher.sweep, 0)
        seconds = race({"ours, f32": lambda: whole(PAIRS) - whole(1), "hooks, f32": hooks})
    # On average, a patched pass runs half of the layers.
    config = tomllib.loads((run / "run.toml").read_text())
    passes = 2 + config["task"]["length"] * (config["model"]["layers"] + 1) / 2
    return seconds, PAIRS * passes * pass_operations(config)


def one_row(name: str) -> Result:
    torch.set_num_threads(1)
    work = race_training if name in TRAINING else race_capture if name in CAPTURE else race_patching
    return work(ROWS[name][1])


def in_own_process(name: str, pinned: list[str]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = [*pinned, sys.executable, str(Path(__file__).resolve()), "--row", name]
        return json.loads(measure(command, Path(folder), for_peer()).output)


def main() -> None:
    """Prints the table."""
    if sys.argv[1:2] == ["--row"]:
        return print(json.dumps(one_row(sys.argv[2])))
    names = chosen(__doc__, ROWS)
    describe_machine()
    table = steps_table()
    for name, (seconds, operations) in zip(names, one_core_each(in_own_process, names), strict=True):
        add_steps(table, ROWS[name][0], seconds, operations, cores=1)
    return None


if __name__ == "__main__":
    main()
