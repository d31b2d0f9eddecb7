"""Compare the tokenizers of real models with `AutoTokenizer`, on ids, labels and token types."""

from __future__ import annotations

import json
import os
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import transformers
from project import ROOT

MODELS = [
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "dslim/bert-base-NER",
    "albert/albert-base-v1",
]
LATIN = "the The CAT cat cats dog don't I'LL 1732 3.14 , . ? ( ## `` '' café cafe\u0301 Zoë İ ß ﬁ ① \uff21"
OTHERS = "東京 한국어 हिन्दी 🙂 👩\u200d🔬 ▁ \u200b \u00ad \ufffd \x00"
FRAGMENTS = [
    *LATIN.split(),
    *OTHERS.split(),
    *["  ", "\t", "\n", "\r\n", "\u00a0", "\u3000", "a" * 101],
]


def random_text(rng: random.Random, tokens: list[str]) -> str:
    """Awkward fragments and whole tokens, with and without spaces between them. It may be empty."""
    pools = [FRAGMENTS, FRAGMENTS, tokens or FRAGMENTS]
    parts = [rng.choice(rng.choice(pools)) for _ in range(rng.randrange(9))]
    return "".join(rng.choice([" ", " ", ""]) + part for part in parts)


def case(source: str, rng: random.Random, count: int, tokens: list[str]) -> dict[str, Any]:
    """Texts and pairs, with what `transformers` hands the model for each."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokens = sorted({*tokens, *tokenizer.get_added_vocab(), *map(str.upper, tokens)})
    start = tokenizer.cls_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    inputs = []
    for _ in range(count):
        text = random_text(rng, tokens)
        # Python takes an empty second text for none.
        pair = random_text(rng, tokens) or None if rng.random() < 0.4 else None
        framed = pair is not None or rng.random() < 0.8
        encoded = tokenizer(text, pair, add_special_tokens=framed, verbose=False)
        expected = {
            "ids": encoded["input_ids"],
            "labels": tokenizer.convert_ids_to_tokens(encoded["input_ids"]),
            "types": encoded.get("token_type_ids", [0] * len(encoded["input_ids"])),
            "roles": [start, tokenizer.sep_token_id, tokenizer.mask_token_id],
        }
        inputs.append({"text": text, "pair": pair, "framed": framed, "expected": expected})
    return {"source": source, "inputs": inputs}


def compare(cases: list[dict[str, Any]]) -> None:
    """Fails unless ours gives the same, both as loaded and after being stored."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "cases.json"
        file.write_text(json.dumps(cases))
        test = "tokenizer::tests::equals_transformers"
        # With `--package`, cargo would choose other features, and build the dependencies again.
        line = ["cargo", "test", "--release", "--locked", "--lib", "--", "--ignored", "--exact", test]
        variables = os.environ | {"TOKENIZER_CASES": str(file)}
        done = subprocess.run(line, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def main() -> None:
    """Fails at any difference."""
    compare([case(source, random.Random(0), 500, []) for source in MODELS])
    print(f"{len(MODELS)} tokenizers equal AutoTokenizer on 500 inputs each")


if __name__ == "__main__":
    main()
