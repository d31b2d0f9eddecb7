"""Training on text, against `transformers` and `peft` with PyTorch's own AdamW."""

import itertools
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
from project import PROGRAM
from tiny_models import LABELS, LETTERS, Case, Tiny

RATE, BETAS, DECAY, CLIP = 1e-3, (0.8, 0.95), 0.1, 1.0
# Each of two experiences is one batch, which is trained on this many times.
STEPS = 10
IGNORED = -100
Row = dict[str, str]


def letters(least: int, most: int) -> str:
    return " ".join(random.choices(LETTERS, k=random.randint(least, most)))


def text() -> Row:
    return {"text": letters(2, 12)}


def answered() -> Row:
    return {"prompt": letters(1, 9), "answer": f" {letters(1, 3)}"}


def labelled() -> Row:
    return text() | {"label": random.choice(list(LABELS.values()))}


def batch_of(tiny: Tiny, rows: list[Row]) -> dict[str, torch.Tensor]:
    """The arguments with which `transformers` takes its own loss. Every letter is one token."""
    texts = [row.get("text") or row["prompt"] + row["answer"] for row in rows]
    ids = [torch.tensor(tiny.tokenizer.encode(one)) for one in texts]
    labels = [tokens.clone() for tokens in ids]
    is_masked = type(tiny.model).__name__.endswith("MaskedLM")
    for row, tokens, wanted in zip(rows, ids, labels, strict=True):
        start = is_masked + len(row.get("prompt", "").split())
        wanted[:start] = IGNORED
        if is_masked:
            tokens[start:-1], wanted[-1] = tiny.tokenizer.mask_token_id, IGNORED

    def padded(sequences: list[torch.Tensor], value: int) -> torch.Tensor:
        return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=value)

    classes = [list(LABELS.values()).index(row["label"]) for row in rows if "label" in row]
    return {
        "input_ids": padded(ids, 0),
        "attention_mask": padded([torch.ones_like(tokens) for tokens in ids], 0),
        "labels": torch.tensor(classes) if classes else padded(labels, IGNORED),
    }


class Parity(Case):
    def setUp(self) -> None:
        super().setUp()
        random.seed(0)

    def train(self, tiny: Tiny, experiences: list[list[Row]], *settings: str) -> Path:
        """Returns the run's last snapshot."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        config = f"[train]\nepochs = {STEPS}\nbatch = 8\nlr = {RATE}\nwarmup_steps = 0\nclip = {CLIP}\n"
        config += f"betas = {list(BETAS)}\nweight_decay = {DECAY}\n"
        config += f"[record]\ncapture = false\nevery = 0\nevaluate_every = {STEPS}\ninputs = 1\n"
        for name, rows in zip("ab", experiences, strict=True):
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            config += f'[[experience]]\nname = "{name}"\ntrain = "{name}.jsonl"\ntest = "{name}.jsonl"\n'
        (folder / "config.toml").write_text(config)
        line = [str(PROGRAM), "train", "--config=config.toml", f"--init={tiny.folder}", "--out=run"]
        line += ["--threads=1", *(f"--set={setting}" for setting in settings)]
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return folder / "run" / f"step-{2 * STEPS}"

    def assert_trains_alike(self, model: Any, ours: list[Any], batches: list[dict[str, Any]]) -> None:
        """Trains `model`, which must then have the weights of each of `ours`."""
        trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        start = {name: weight.detach().clone() for name, weight in trained.items()}
        optimizer = torch.optim.AdamW(trained.values(), RATE, BETAS, weight_decay=DECAY)
        for batch in (batch for batch in batches for _ in range(STEPS)):
            self.assertFalse(batch["attention_mask"].all())
            optimizer.zero_grad()
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(trained.values(), CLIP)
            optimizer.step()
        for own, (name, weight) in itertools.product(ours, model.named_parameters()):
            difference = (own.get_parameter(name) - weight).abs()
            if name in trained:
                self.assertGreater((weight - start[name]).abs().max(), 5e-4, name)
                self.assertLess(without_key_bias(name, difference, model.config).max(), 1e-4, name)
            else:
                self.assertEqual(difference.max(), 0, name)

    def check(self, kind: str, example: Any, *settings: str, frozen: tuple[str, ...] = ()) -> None:
        tiny, experiences = self.make(kind), [[example() for _ in range(8)] for _ in range(2)]
        engines = ["libtorch"] if "Bert" in kind or kind.startswith("Gemma") else ["libtorch", "fused"]
        snapshots = (self.train(tiny, experiences, f"compute.engine={name}", *settings) for name in engines)
        ours = [type(tiny.model).from_pretrained(snapshot) for snapshot in snapshots]
        for name, weight in tiny.model.named_parameters():
            weight.requires_grad_(not any(part in name for part in frozen))
        self.assert_trains_alike(tiny.model, ours, [batch_of(tiny, rows) for rows in experiences])

    def test_twenty_steps_give_the_weights_of_transformers(self) -> None:
        for kind, example in [
            ("GPT2LMHeadModel", text),
            ("LlamaForCausalLM", answered),
            ("GPTNeoXForCausalLM", text),
            ("Gemma2ForCausalLM", text),
            ("BertForMaskedLM", answered),
            ("BertForSequenceClassification", labelled),
        ]:
            with self.subTest(kind):
                self.check(kind, example)

    def test_frozen_parts_stay_as_they_are(self) -> None:
        frozen = ("wte", "wpe", "h.1.attn", "h.1.ln_1")
        self.check("GPT2LMHeadModel", answered, 'train.freeze=["embedding", "L1Attn"]', frozen=frozen)

    def test_lora_gives_the_factors_of_peft(self) -> None:
        for kind, targets in [("GPT2LMHeadModel", '["c_attn"]'), ("LlamaForCausalLM", '["all-linear"]')]:
            with self.subTest(kind):
                tiny, experiences = self.make(kind), [[answered() for _ in range(8)] for _ in range(2)]
                lora = ["lora.rank=3", "lora.alpha=5", f"lora.targets={targets}"]
                # At a rate of 0, a run ends with the factors that it drew.
                start, ours = (
                    peft.PeftModel.from_pretrained(
                        type(tiny.model).from_pretrained(tiny.folder),
                        self.train(tiny, experiences, *lora, f"train.lr={rate}"),
                        is_trainable=True,
                    ).eval()
                    for rate in (0, RATE)
                )
                self.assert_trains_alike(start, [ours], [batch_of(tiny, rows) for rows in experiences])


def without_key_bias(name: str, values: torch.Tensor, config: Any) -> torch.Tensor:
    """A key's bias moves all scores of a query alike. Adam magnifies its gradient of rounding noise."""
    values = values.clone()
    if name.endswith("self.key.bias"):
        values[:] = 0
    elif name.endswith("c_attn.bias"):
        values.view(3, -1)[1] = 0
    elif name.endswith("query_key_value.bias"):
        values.view(config.num_attention_heads, 3, -1)[:, 1] = 0
    return values
