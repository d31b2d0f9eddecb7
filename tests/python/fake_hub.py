"""Tiny stand-ins for the models that the manual and the notebooks download."""

import os
import re
import zlib
from pathlib import Path

import tokenizers
import torch
import transformers
from manual import IN_FULL, hub_variables
from project import ROOT

COMMIT = "0" * 40
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def variables(scratch: Path) -> dict[str, str]:
    """The environment for the manual's commands; with DOCS_IN_FULL, they get the real models."""
    if not IN_FULL:
        fake_hub(scratch / "hub")
    return os.environ | hub_variables(scratch / "hub")


def draw_weights(model: torch.nn.Module, name: str, words: list[str]) -> None:
    """Seeds each word's row by the word, so that rewording the manual changes no logit.

    Now and then a random model has no mean effect on a task, which `patch` rightly refuses.
    """
    random = torch.Generator()
    for key, weight in model.named_parameters():
        if weight.dim() == 2:
            pieces = (
                zip(words, weight.data, strict=True) if len(weight) == len(words) else [("", weight.data)]
            )
            for word, piece in pieces:
                piece.normal_(
                    std=0.3, generator=random.manual_seed(zlib.crc32(f"{name} {key} {word}".encode()))
                )


def fake_hub(cache: Path) -> None:
    """Caches tiny models under the real ones' names; BERT, GPT-2 and Pythia keep their layers and heads."""
    # Every word of the manual and of the built-in tasks is a token, and so is every pair of digits.
    pattern = r"\d\d|[^\W\d]+|[^\w\s]"
    sources = [
        "README.md",
        "docs/**/*.md",
        "crates/interp/src/prompts/tasks/*.rs",
        "crates/text/src/generators/*.rs",
        "examples/*.csv",
        "examples/*.jsonl",
    ]
    pages = [page for source in sources for page in ROOT.glob(source)]
    found = {word for page in pages for word in re.findall(pattern, page.read_text())}
    found |= {f"{word}s" for word in found} | {f"{number:02}" for number in range(100)}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(found)]
    ids = {word: index for index, word in enumerate(words)}
    plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "[UNK]"))
    plain.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "removed", invert=True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    sizes = {"vocab_size": len(ids)}
    models = {
        "google-bert--bert-base-uncased": (
            transformers.BertForMaskedLM(
                transformers.BertConfig(hidden_size=24, intermediate_size=8, **sizes)
            ),
            transformers.BertTokenizer(vocab=ids),
        ),
        "openai-community--gpt2": (
            transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=24, n_inner=8, **sizes)),
            transformers.PreTrainedTokenizerFast(tokenizer_object=plain, unk_token="[UNK]"),
        ),
    }
    encoder = transformers.BertConfig(hidden_size=24, intermediate_size=8, num_hidden_layers=2, **sizes)
    # The tutorial on steering names layer 18.
    decoder = transformers.LlamaConfig(
        hidden_size=8, intermediate_size=8, num_hidden_layers=18, num_attention_heads=2, **sizes
    )
    wordpiece, whole_words = (tokenizer for _, tokenizer in models.values())
    models |= {
        "distilbert--distilgpt2": (
            transformers.GPT2LMHeadModel(
                transformers.GPT2Config(n_embd=8, n_inner=8, n_layer=4, n_head=2, **sizes)
            ),
            whole_words,
        ),
        "google-bert--bert-base-cased": (transformers.BertForMaskedLM(encoder), wordpiece),
        "dslim--bert-base-NER": (transformers.BertForTokenClassification(encoder), wordpiece),
        "HuggingFaceTB--SmolLM2-135M": (transformers.LlamaForCausalLM(decoder), whole_words),
        "HuggingFaceTB--SmolLM2-135M-Instruct": (transformers.LlamaForCausalLM(decoder), whole_words),
    }
    for size, heads in [("14m", 4), ("70m", 8)]:
        # A quarter of a head's dimensions are rotary, and those come in pairs.
        shape = {"hidden_size": 8 * heads, "num_attention_heads": heads, "num_hidden_layers": 6}
        pythia = transformers.GPTNeoXConfig(intermediate_size=8, eos_token_id=0, **shape, **sizes)
        models[f"EleutherAI--pythia-{size}"] = (transformers.GPTNeoXForCausalLM(pythia), whole_words)
    sentiment = transformers.DistilBertConfig(
        dim=8, hidden_dim=8, n_layers=2, n_heads=2, id2label={0: "NEGATIVE", 1: "POSITIVE"}, **sizes
    )
    models["distilbert--distilbert-base-uncased-finetuned-sst-2-english"] = (
        transformers.DistilBertForSequenceClassification(sentiment),
        transformers.DistilBertTokenizer(vocab=ids),
    )
    for name, parts in models.items():
        draw_weights(parts[0], name, words)
        folder = cache / f"models--{name}"
        parts[1].chat_template = CHAT_TEMPLATE if name.endswith("Instruct") else None
        for part in parts:
            part.save_pretrained(folder / "snapshots" / COMMIT)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text(COMMIT)
