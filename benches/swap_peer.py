"""Restores each part of a fine-tuned BERT in `transformers`, and prints the seconds.

The call is `swap_peer.py TEXTS PRECISION...`.
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

FINE_TUNED = ("google-bert/bert-base-cased", "dslim/bert-base-NER")
#: Every swap is the same whole forward pass, so only this many are timed.
TIMED = 2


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
    found: dict[str, float] = {"tokens": sum(int(batch["attention_mask"].sum()) for batch in batches)}
    for precision in sys.argv[2:]:
        dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[precision]
        model.to(dtype)
        before, after = ({name: value.to(dtype) for name, value in each.items()} for each in (before, after))
        # These passes get the memory. In bf16, they also let oneDNN prepare its code for each shape.
        for batch in batches if precision == "bf16" else batches[-1:]:
            model(**batch)
        began = time.perf_counter()
        assert len({loss(restored) for restored in parts[:TIMED]}) == TIMED
        found[precision] = (time.perf_counter() - began) * len(parts) / TIMED
    print(json.dumps(found))


if __name__ == "__main__":
    main()
