"""Tiny seeded models and tokenizers that `transformers` makes, and running the program on them."""

import json
import os
import shutil
import string
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from project import PROGRAM

torch.set_num_threads(1)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

LETTERS = string.ascii_lowercase
LABELS = {0: "low", 1: "middle", 2: "high"}
# A large epsilon shows if a norm takes the default instead.
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "max_position_embeddings": 64}
ENCODER = {"intermediate_size": 24, "layer_norm_eps": 0.05}
GROUPED = {"intermediate_size": 24, "rms_norm_eps": 0.05, "num_attention_heads": 4, "num_key_value_heads": 2}
GEMMA = GROUPED | {"head_dim": 8, "query_pre_attn_scalar": 5, "sliding_window": 3}
#: Large enough for our own kernels to take the products, attention and the softmax over the vocabulary.
WIDE = {
    "hidden_size": 64,
    "intermediate_size": 800,
    "vocab_size": 1100,
    "spread": 0.1,
}
FAMILIES: dict[str, dict[str, Any]] = {
    "gpt2": {"n_inner": 24, "layer_norm_epsilon": 0.05},
    "gpt_neox": ENCODER,
    "llama": GROUPED,
    "qwen2": GROUPED,
    "bert": ENCODER,
    "albert": {**ENCODER, "embedding_size": 8},
    "roberta": {**ENCODER, "type_vocab_size": 1},
    "xlm-roberta": {**ENCODER, "type_vocab_size": 1},
    "distilbert": {"hidden_dim": 24},
    # Windows are shorter than the tests' texts, and caps are low enough to act.
    "mistral": GROUPED | {"sliding_window": 3},
    "qwen3": GROUPED | {"head_dim": 8},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0},
    "gemma3_text": GEMMA | {"sliding_window_pattern": 2, "rope_theta": 300.0, "rope_local_base_freq": 20.0},
    "olmo2": GROUPED,
    "modernbert": {"intermediate_size": 24, "norm_eps": 0.05, "local_attention": 4}
    | {"global_attn_every_n_layers": 2, "global_rope_theta": 300.0, "local_rope_theta": 20.0},
}


class Tiny(NamedTuple):
    folder: Path
    model: Any
    tokenizer: Any


def make_tokenizer(family: str) -> Any:
    """Every letter is a token; but for WordPiece, so is every letter after a space."""
    if family in ("bert", "albert", "distilbert", "modernbert"):
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS]
        inputs = {"model_input_names": ["input_ids", "attention_mask"]} if family == "modernbert" else {}
        return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}, **inputs)
    is_roberta = "roberta" in family
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"] if is_roberta else ["<|endoftext|>"]
    words = [*special, "Ġ", *LETTERS, *(f"Ġ{letter}" for letter in LETTERS)]
    kind = transformers.RobertaTokenizer if is_roberta else transformers.GPT2Tokenizer
    vocabulary = {word: index for index, word in enumerate(words)}
    return kind(vocab=vocabulary, merges=[("Ġ", letter) for letter in LETTERS])


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def make(self, kind: str, spread: float = 0.3, **settings: Any) -> Tiny:
        """Saves a model of this class with large weights and unusual norms, and its tokenizer."""
        torch.manual_seed(0)
        model_class = getattr(transformers, kind)
        family = model_class.config_class.model_type
        tokenizer = make_tokenizer(family)
        words = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, "id2label": LABELS}
        config = model_class.config_class(
            **SIZES | FAMILIES[family] | words | settings, attn_implementation="eager"
        )
        model = model_class(config).eval().requires_grad_(False)
        for parameter in model.parameters():
            parameter.add_(spread * torch.randn_like(parameter))
        tiny = Tiny(Path(tempfile.mkdtemp(dir=self.folder)), model, tokenizer)
        model.save_pretrained(tiny.folder)
        tokenizer.save_pretrained(tiny.folder)
        return tiny

    def attempt(self, folder: Path, *arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
        line = [PROGRAM, *map(str, arguments), "--ckpt", folder, "--threads", "1", "--json"]
        return subprocess.run(
            line, cwd=self.folder, capture_output=True, text=True, env=os.environ | variables
        )

    def report(self, folder: Path, *arguments: object, **variables: str) -> Any:
        done = self.attempt(folder, *arguments, **variables)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def error(self, folder: Path, *arguments: object) -> str:
        done = self.attempt(folder, *arguments)
        self.assertIn(done.returncode, (1, 2), done.stderr)
        return done.stderr
