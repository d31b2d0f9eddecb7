"""Our tokenizers against `AutoTokenizer`, over random families, files, options, added tokens and texts."""

import base64
import functools
import json
import os
import random
import struct
import tempfile
import unittest
from pathlib import Path
from typing import Any

import transformers
from check_tokenizers import FRAGMENTS, case, compare
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SEEDS = int(os.environ.get("TOKENIZER_SEEDS", "440"))
# A model type, the class that its files may declare, and its kind of vocabulary.
FAMILIES = [
    ("bert", "BertTokenizer", "wordpiece"),
    ("bert", "ElectraTokenizer", "wordpiece"),
    ("distilbert", "DistilBertTokenizer", "wordpiece"),
    ("albert", "AlbertTokenizer", "albert"),
    ("xlm-roberta", "XLMRobertaTokenizer", "xlm"),
    ("roberta", "RobertaTokenizer", "bytes"),
    ("gpt2", "GPT2Tokenizer", "bytes"),
    ("gpt_neox", "GPTNeoXTokenizer", "bytes"),
    ("qwen2", "Qwen2Tokenizer", "bytes"),
    ("llama", "LlamaTokenizer", "fallback"),
    ("llama", "GPT2Tokenizer", "bytes"),
    ("mistral", "LlamaTokenizer", "fallback"),
    ("qwen3", "Qwen2Tokenizer", "bytes"),
    ("gemma2", "GemmaTokenizer", "fallback"),
    ("gemma3", "GemmaTokenizer", "fallback"),
    ("olmo2", "GPT2Tokenizer", "bytes"),
    ("modernbert", "PreTrainedTokenizer", "bytes"),
]
SPECIAL = {
    "wordpiece": ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<unk>", "[unused1]"],
    "albert": ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"],
    "xlm": ["<s>", "<pad>", "</s>", "<unk>"],
    "bytes": ["<|endoftext|>", "<s>", "</s>", "<unk>"],
    "fallback": ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(240))],
}
NEW = ["<new>", "[unused1]", "Gene", "cat", "two words", "é!", "<mask>", "<s>", "[MASK]", "<|im_end|>"]
SWITCH_NAMES = (
    "do_lower_case strip_accents tokenize_chinese_chars keep_accents add_prefix_space legacy add_bos_token "
    "add_eos_token split_special_tokens do_basic_tokenize"
)
SWITCHES = SWITCH_NAMES.split()
FLAGS = ["single_word", "lstrip", "rstrip", "normalized"]
transformers.logging.set_verbosity_error()


def character_map() -> str:
    """SentencePiece's table, as a double-array trie with one entry: `?` becomes `.`."""
    units = [0] * 512
    units[0] = 256 << 10
    units[256 ^ ord("?")] = ord("?") | 1 << 8 | (ord("?") ^ 1) << 10
    units[257] = 1 << 31
    return base64.b64encode(struct.pack("<I512I", 2048, *units) + b".\0").decode()


@functools.cache
def vocabulary(kind: str) -> str:
    """A tokenizer with no added tokens. Merges are listed, not learned, as training breaks ties at random."""
    words = ["the", "The", "cat", "dog", "café", "cafe", "17", "don", "'t", "東京"]
    letters = sorted({*"".join(FRAGMENTS).lower(), *'TCAI"'} - {*"🙂한ß"})
    letters = [letter for letter in letters if not letter.isspace()]
    if kind == "wordpiece":
        pieces = [*SPECIAL[kind], *words, *letters, *(f"##{letter}" for letter in letters)]
        tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(dict.fromkeys(pieces))}))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    elif kind in ("albert", "xlm"):
        pieces = [*SPECIAL[kind], *(f"▁{word}" for word in words), *words, *letters]
        scores = [(piece, -1 - i / 100) for i, piece in enumerate(dict.fromkeys(pieces))]
        tokenizer = Tokenizer(models.Unigram(scores, SPECIAL[kind].index("<unk>")))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        split = pre_tokenizers.ByteLevel() if kind == "bytes" else pre_tokenizers.Metaspace()
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet()) if kind == "bytes" else letters
        spelled = [piece for word in words for piece, _ in split.pre_tokenize_str(word)]
        spelled += [piece[1:] for piece in spelled]
        merges = list(dict.fromkeys((word[:i], word[i]) for word in spelled for i in range(1, len(word))))
        pieces = [*SPECIAL[kind], *alphabet, *(left + right for left, right in merges)]
        tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(dict.fromkeys(pieces))}, merges))
        tokenizer.pre_tokenizer = split
    return str(tokenizer.to_str())


class Files:
    """One random way to have saved a tokenizer, whose files need not agree with each other."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.rng = folder, random.Random(seed)
        family, declared, self.kind = FAMILIES[seed % len(FAMILIES)]
        self.size = Tokenizer.from_str(vocabulary(self.kind)).get_vocab_size()
        self.options: dict[str, Any] = {key: self.chance(0.5) for key in SWITCHES if self.chance(0.3)}
        config = {"model_type": family}
        reads_older_files = self.kind in ("wordpiece", "bytes") and family not in ("olmo2", "modernbert")
        has_older_files = reads_older_files and self.chance(0.35)
        if not has_older_files and self.chance(0.25):
            others = ["LlamaTokenizer"] if self.kind == "bytes" else []
            declared = self.rng.choice(["PreTrainedTokenizerFast", "TokenizersBackend", *others])
        elif self.chance(0.3):
            declared += "Fast"
        has_options = self.chance(0.85)
        if has_options and self.chance(0.7):
            self.options["tokenizer_class"] = declared
        elif self.chance(0.5) or (family == "llama" and has_older_files):
            config["tokenizer_class"] = declared
        folder.mkdir()
        self.save("config.json", config)
        self.write_older_files() if has_older_files else self.write_tokenizer_json()
        self.write_added_tokens()
        if has_options:
            self.save("tokenizer_config.json", self.options)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def save(self, name: str, value: Any) -> None:
        (self.folder / name).write_text(json.dumps(value))

    def some(self) -> list[str]:
        return self.rng.sample(NEW, self.rng.randrange(4))

    def flagged(self, text: str) -> dict[str, Any]:
        flags = {flag: self.chance(0.3) for flag in FLAGS}
        return {"content": text, **flags}

    def write_older_files(self) -> None:
        model = json.loads(vocabulary(self.kind))["model"]
        end = self.rng.choice(["\n", "\r\n"])
        if self.kind == "wordpiece":
            (self.folder / "vocab.txt").write_bytes("".join(word + end for word in model["vocab"]).encode())
        else:
            self.save("vocab.json", model["vocab"])
            lines = ["#version: 0.2", *(" ".join(merge) for merge in model["merges"])]
            (self.folder / "merges.txt").write_bytes("".join(line + end for line in lines).encode())

    def write_tokenizer_json(self) -> None:
        tokenizer = Tokenizer.from_str(vocabulary(self.kind))
        first, last = SPECIAL[self.kind][1:3]
        frames = [
            processors.TemplateProcessing(f"{first} $A", f"{first} $A {first}:1 $B:1", [(first, 1)]),
            processors.BertProcessing((last, 2), (first, 1)),
            processors.ByteLevel(),
        ]
        if self.chance(0.7):
            tokenizer.post_processor = self.rng.choice(frames)
        if self.chance(0.5):
            table = normalizers.Precompiled(base64.b64decode(character_map()))
            both = normalizers.Sequence([normalizers.NFKC(), table])
            tokenizer.normalizer = self.rng.choice([normalizers.Lowercase(), table, both])
        if self.chance(0.2):
            tokenizer.enable_truncation(4)
            tokenizer.enable_padding(length=30, pad_token="<new>")
        tokenizer.add_special_tokens(SPECIAL[self.kind][: self.rng.randrange(5)])
        added = [self.flagged(text) | {"special": self.chance(0.5)} for text in self.some()]
        tokenizer.add_tokens([transformers.AddedToken(**token) for token in added])
        file = json.loads(tokenizer.to_str())
        if "merges" in file["model"] and self.chance(0.5):
            file["model"]["merges"] = [" ".join(merge) for merge in file["model"]["merges"]]
        self.save("tokenizer.json", file)

    def special_tokens(self, tag: dict[str, str]) -> dict[str, Any]:
        def token(text: str) -> Any:
            return text if self.chance(0.6) else self.flagged(text) | tag

        roles = [f"{role}_token" for role in ["bos", "eos", "sep", "cls", "mask", "pad", "image"]]
        choices = [text for text in [*NEW, *SPECIAL[self.kind][:4]] if " " not in text]
        if self.kind == "albert":
            # Its class fails unless the frame is in the vocabulary itself.
            choices = SPECIAL["albert"]
        tokens = {role: token(self.rng.choice(choices)) for role in roles if self.chance(0.15)}
        if self.chance(0.3):
            tokens["unk_token"] = token("<unk>")
        if self.chance(0.1):
            tokens["pad_token"] = None
        if self.chance(0.3):
            tokens["additional_special_tokens"] = self.some()
        if self.chance(0.3):
            tokens["extra_special_tokens"] = self.rng.choice([self.some(), {}, {"audio_token": "<new>"}])
        return tokens

    def write_added_tokens(self) -> None:
        self.options |= self.special_tokens({"__type": "AddedToken"})
        if self.chance(0.2):
            self.options["model_input_names"] = ["input_ids", *["token_type_ids"] * self.chance(0.5)]
        if self.chance(0.4):
            tokens = [self.flagged(text) | {"special": self.chance(0.5)} for text in self.some()]
            self.options["added_tokens_decoder"] = dict(reversed(list(enumerate(tokens, self.size))))
        if self.chance(0.4):
            self.save("special_tokens_map.json", self.special_tokens({}))
        if self.chance(0.4):
            self.save("added_tokens.json", {text: i for i, text in enumerate(self.some(), self.size + 10)})


class Tokenizers(unittest.TestCase):
    def test_ids_labels_and_types_are_those_of_transformers(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            folders = [Files(Path(scratch) / f"seed-{seed}", seed).folder for seed in range(SEEDS)]
            compare([case(str(folder), random.Random(folder.name), 25, NEW) for folder in folders])
