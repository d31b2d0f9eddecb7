"""Time lego-interp beside Hugging Face `transformers`: the same model, batch and core, taking turns."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from hf_model import Reference
from hf_patching import Patcher
from project import PROGRAM, ROOT

WIDE = "--preset paper --set train.batch=8"
# Where bf16 has to be emulated, a step of the whole model takes a minute.
WIDE_BF16 = (
    WIDE
    if torch.ops.mkldnn._is_mkldnn_bf16_supported()
    else f"{WIDE} --set model.layers=4 --set train.batch=1"
)
DROPOUT = "--set model.dropout=0.1 --set model.attention_dropout=0.1"
# Each row: its flags, and whether the peers that it is compared with use bf16 autocast.
TRAINING = {
    "compact, ALBERT": ("--preset compact", [False, True]),
    "compact, BERT": ("--preset compact --arch bert", [False, True]),
    "tokens": ("--preset tokens", [False, True]),
    "compact, dropout 0.1": (f"--preset compact {DROPOUT}", [False, True]),
    "compact, bf16": ("--preset compact --precision bf16", [False, True]),
    "tokens, bf16": ("--preset tokens --precision bf16", [False, True]),
    "12 layers, 12 heads, width 96": (
        "--set model.layers=12 --set model.heads=12 --set model.width=96",
        [False, True],
    ),
    "width 768, f32": (WIDE, [False]),
    "width 768, bf16": (f"{WIDE_BF16} --precision bf16", [True]),
}
CAPTURE = {"capture, compact": "--preset compact", "capture, tokens": "--preset tokens"}
CAPTURED = 1000
PATCHING = {"patching sweep, run7": "run7", "patching sweep, bert-tokens": "bert-tokens"}
PAIRS = 256
# A row takes no further round after this many seconds.
PATIENCE = 40
Timer = Callable[[], float]


def command(flags: str, seconds: float) -> list[str]:
    """A call of our own benchmark."""
    return [str(PROGRAM), "bench", "--threads", "1", "--json", "--seconds", str(seconds), *flags.split()]


def ours(flags: str, seconds: float) -> Any:
    """Its report."""
    return json.loads(subprocess.check_output(command(flags, seconds)))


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


def race(name: str, own: Timer, peers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """Prints one row of the table, and returns each runner's median over the rounds."""
    runners = {"lego-interp": own, **peers}
    laps: dict[str, list[float]] = {runner: [] for runner in runners}
    began = time.perf_counter()
    for lap in range(rounds):
        for runner, timer in runners.items():
            # A peer that starts this far behind cannot be the fastest, and would take most of the time.
            if lap == 0 or runner not in peers or laps[runner][0] < 3 * min(laps[peer][0] for peer in peers):
                laps[runner].append(timer())
        if lap > 0 and time.perf_counter() - began > PATIENCE:
            break
    times = {runner: statistics.median(laps[runner]) for runner in runners}
    fastest = min(peers, key=lambda peer: times[peer])
    others = "; ".join(f"{peer} {times[peer] * 1e3:.1f}" for peer in peers if peer != fastest)
    ratio = times[fastest] / times["lego-interp"]
    cells = [
        name,
        f"{times['lego-interp'] * 1e3:.1f}",
        f"{times[fastest] * 1e3:.1f} ({fastest})",
        f"{ratio:.1f}x",
        others,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return times


def own_time(flags: str, seconds: float, key: str) -> float:
    """One figure of our report."""
    return float(ours(flags, seconds)[key])


def race_training(name: str, seconds: float, rounds: int) -> float:
    """Returns the GFLOP/s that we reach."""
    flags, precisions = TRAINING[name]
    report, peers = ours(flags, 0), {}
    torch.compiler.reset()
    for bf16 in precisions:
        for label, attention, compiled in [
            ("eager", "eager", False),
            ("sdpa", "sdpa", False),
            ("compiled", "eager", True),
        ]:
            step = training_step(report["config"], attention, compiled, bf16)
            peers[label + " bf16" * bf16] = partial(median_seconds, step, seconds)
    times = race(name, partial(own_time, flags, seconds, "seconds_per_step"), dict(peers), rounds)
    return float(report["gflops"] * report["seconds_per_step"] / times["lego-interp"])


def race_capture(name: str, seconds: float, rounds: int) -> None:
    """The peer may choose its batch size."""
    flags = f"{CAPTURE[name]} --capture {CAPTURED}"
    config = ours(flags, 0)["config"]
    peers: dict[str, Timer] = {
        f"batch {size}": partial(median_seconds, capture(config, size), seconds) for size in [50, 250, 1000]
    }
    race(name, partial(own_time, flags, seconds, "capture_seconds"), peers, rounds)


def race_patching(name: str, rounds: int) -> None:
    """A layer by clause sweep. Ours is the whole command, less the time that it takes for one pair."""
    patcher = Patcher(PATCHING[name], PAIRS)
    patch = [
        str(PROGRAM),
        "patch",
        "--ckpt",
        str(ROOT / "checkpoints" / PATCHING[name]),
        "--direction",
        "denoise",
        "--inputs",
    ]

    def whole(pairs: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return median_seconds(lambda: subprocess.check_output([*patch, str(pairs)], cwd=folder), 0)

    with torch.inference_mode():
        race(
            name,
            lambda: whole(PAIRS) - whole(1),
            {"hooks": partial(median_seconds, patcher.sweep, 0)},
            rounds,
        )


def scaling(cores: list[int], seconds: float, rounds: int) -> float:
    """The throughput of two runs at once, each on a core of its own, over that of one."""

    def throughput(chosen: list[int]) -> float:
        pinned = [["taskset", "-c", str(core), *command("", seconds)] for core in chosen]
        running = [subprocess.Popen(one, stdout=subprocess.PIPE) for one in pinned]
        return float(sum(json.loads(one.communicate()[0])["examples_per_second"] for one in running))

    return statistics.median(throughput(cores[:2]) / throughput(cores[:1]) for _ in range(rounds))


def main() -> None:
    """Prints the tables of docs/reference/speed.md."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run only the rows whose name holds this text")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each runner in each round")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    bench = ["cargo", "bench", "--quiet", "--bench", "arithmetic"]
    arithmetic = json.loads(subprocess.check_output(bench, cwd=ROOT))
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:1])
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, transformers {transformers.__version__}; {arithmetic}\n")
    print("| Work | Ours, ms | Fastest peer, ms | Ratio | Other peers, ms |\n| --- | --- | --- | --- | --- |")
    reached = {
        name: race_training(name, options.seconds, options.rounds)
        for name in TRAINING
        if options.only in name
    }
    for name in CAPTURE:
        if options.only in name:
            race_capture(name, options.seconds, options.rounds)
    for name in PATCHING:
        if options.only in name:
            race_patching(name, options.rounds)
    for name, gflops in reached.items():
        print(f"{name}: {gflops:.0f} GFLOP/s, {gflops / arithmetic['peak_gflops']:.0%} of peak")
    if len(cores) > 1 and options.only in "scaling":
        gain = scaling(cores, 5 * options.seconds, options.rounds)
        print(f"scaling: two runs give {gain:.2f}x the throughput of one")


if __name__ == "__main__":
    main()
