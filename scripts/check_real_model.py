"""What `check` sees of a real model: `scripts/check_real_model.py NAME [--untouched]`.

It saves a baseline under AVX-512 and checks it under AVX2, and the reverse. Then it makes each block, each
attention, each feed-forward part and the head random in turn. It needs the hub and a processor with AVX-512.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers
from project import PROGRAM, ROOT

TEXTS = 8
SETS = {"avx512": ("AVX512_CORE", "AVX512"), "avx2": ("AVX2", "AVX2")}


def check(folder: Path, flag: str, instructions: str = "avx512") -> tuple[int, list[dict[str, Any]]]:
    onednn, mkl = SETS[instructions]
    variables = {"ATEN_CPU_CAPABILITY": instructions, "ONEDNN_MAX_CPU_ISA": onednn}
    variables |= {"MKL_ENABLE_INSTRUCTIONS": mkl}
    line = [str(PROGRAM), "check", "--ckpt=model", "--text-file=texts.txt", flag, "baseline.toml"]
    line += ["--json", "--threads=1"]
    done = subprocess.run(line, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
    return done.returncode, json.loads(done.stdout)["results"]


def tensors(file: Path) -> dict[str, Any]:
    """The tensors of a file in f32, mapped so that writing to them changes the file."""
    with file.open("rb") as opened:
        length = int.from_bytes(opened.read(8), "little")
        header = json.loads(opened.read(length))
    data = numpy.memmap(file, offset=8 + length)
    header.pop("__metadata__", None)
    return {name: data[slice(*about["data_offsets"])].view("f4") for name, about in header.items()}


def parts(names: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        if layer := re.search(r"\.(\d+)\.", name):
            block = f"block {int(layer[1]) + 1}"
            found.setdefault(block, []).append(name)
            if not re.search("norm|ln_", name, re.I):
                part = "attention" if re.search("attn|attention", name) else "feed-forward"
                found.setdefault(f"{block} {part}", []).append(name)
        elif not re.search("embeddings|embed_tokens|embed_in|wte|wpe", name):
            found.setdefault("head", []).append(name)
    return found


def main(name: str, folder: Path, only_untouched: bool) -> bool:
    kind = getattr(transformers, (transformers.AutoConfig.from_pretrained(name).architectures or [""])[0])
    kind.from_pretrained(name, dtype=torch.float32).save_pretrained(folder / "model")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder / "model")
    sentences = (ROOT / "examples" / "sentences.txt").read_text().splitlines()
    (folder / "texts.txt").write_text("\n".join(sentences[:TEXTS]))
    is_right = True
    for saving, checking in [("avx2", "avx512"), ("avx512", "avx2")]:
        check(folder, "--save-baseline", saving)
        status, rows = check(folder, "--baseline", checking)
        largest = max(abs(row["change"]) for row in rows)
        print(f"saved under {saving}, checked under {checking}: exit {status}, largest change {largest:.1e}")
        is_right &= status == 0
    weights, random = tensors(folder / "model" / "model.safetensors"), numpy.random.default_rng(0)
    for part, names in ({} if only_untouched else parts(list(weights))).items():
        kept = {name: weights[name].copy() for name in names}
        for name, old in kept.items():
            weights[name][:] = random.normal(old.mean(), old.std(), old.size)
        status, rows = check(folder, "--baseline")
        moved = [row["measure"] for row in rows if not row["passed"]]
        print(f"{part}: exit {status}, {len(moved)} of {len(rows)} moved, loss: {'loss.texts' in moved}")
        is_right &= status == 1
        for name, old in kept.items():
            weights[name][:] = old
    return is_right


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], Path(scratch), "--untouched" in sys.argv))
