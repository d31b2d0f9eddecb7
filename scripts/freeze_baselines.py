"""Write baselines for later releases to pass: `scripts/freeze_baselines.py tests/frozen/baseline-N`."""

import string
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from project import PROGRAM, ROOT

TEXTS = "a b c a b d\ne f e g h i j k e f a b c d\n"
PAIRS = "clean,corrupted,correct,incorrect\na b c,a d c,b,d\ne f g h,i f g h,e,i\n"


def freeze(folder: Path) -> None:
    """A tiny decoder and a masked model with a baseline each, and a baseline of the frozen run."""
    folder.mkdir()
    (folder / "texts.txt").write_text(TEXTS)
    (folder / "pairs.csv").write_text(PAIRS)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase[:11]]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    sizes: dict[str, Any] = {"vocab_size": len(words), "hidden_size": 8, "intermediate_size": 8}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 16}
    sizes |= {"initializer_range": 0.5}
    torch.manual_seed(0)
    models: dict[str, Any] = {
        "decoder": transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)),
        "masked": transformers.BertForMaskedLM(transformers.BertConfig(**sizes)),
    }
    for name, model in models.items():
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    for name, arguments in {
        "decoder": ["--ckpt", "decoder", "--text-file", "texts.txt", "--pairs", "pairs.csv"],
        "masked": ["--ckpt", "masked", "--text-file", "texts.txt"],
        "run": ["--ckpt", str(ROOT / "tests" / "frozen" / "1" / "run"), "--inputs", "200"],
    }.items():
        subprocess.run(
            [PROGRAM, "check", *arguments, "--save-baseline", f"{name}.toml"], cwd=folder, check=True
        )


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
