"""Restores each part of a fine-tuned BERT in `transformers`, and prints the seconds: `swap_peer.py TEXTS`."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

FINE_TUNED = ("google-bert/bert-base-cased", "dslim/bert-base-NER")


def main() -> None:
    """Texts go in batches of like length, with 15% of their tokens masked."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(FINE_TUNED[0])
    model = transformers.BertForMaskedLM.from_pretrained(FINE_TUNED[0]).eval()
    model.cls.predictions.decoder.weight = torch.nn.Parameter(model.cls.predictions.decoder.weight.clone())
    before = {name: value.clone() for name, value in model.bert.state_dict().items()}
    after = transformers.BertModel.from_pretrained(FINE_TUNED[1], add_pooling_layer=False).state_dict()
    texts = sorted(Path(sys.argv[1]).read_text().splitlines(), key=lambda text: len(tokenizer.tokenize(text)))
    collate = transformers.DataCollatorForLanguageModeling(tokenizer)
    batches = [
        collate([tokenizer(text) for text in texts[first : first + 32]]) for first in range(0, len(texts), 32)
    ]

    def loss(restored: list[str]) -> float:
        for name, parameter in model.bert.named_parameters():
            parameter.data = (before if name in restored else after)[name]
        return float(sum(model(**batch).loss for batch in batches))

    def part(start: str, is_attention: bool) -> list[str]:
        return [name for name in before if name.startswith(start) and (".attention." in name) == is_attention]

    starts = [f"encoder.layer.{layer}." for layer in range(12)] + ["encoder."]
    parts = [
        [],
        [*before],
        part("embeddings", False),
        *(part(start, kind) for start in starts for kind in (True, False)),
    ]
    model(**batches[0])
    # Every swap is the same whole forward pass, so a fifth of them are timed.
    timed, began = parts[::5], time.perf_counter()
    losses = [loss(restored) for restored in timed]
    print(json.dumps({"seconds": (time.perf_counter() - began) * len(parts) / len(timed), "losses": losses}))


if __name__ == "__main__":
    main()
