"""Generation and chat prompts against `transformers`."""

import contextlib
import csv
import json
import pickle
import subprocess
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import lego_interp as li
import torch
import transformers
from project import PROGRAM
from tiny_models import Case, Tiny

TEXTS = ["a b c d e", "q", "z y z y"]
#: Each decoder's class, and the modules of layer 1 that read the heads' outputs and the neurons.
DECODERS = {
    "GPT2LMHeadModel": ("transformer.h.1.attn.c_proj", "transformer.h.1.mlp.c_proj"),
    "GPTNeoXForCausalLM": ("gpt_neox.layers.1.attention.dense", "gpt_neox.layers.1.mlp.dense_4h_to_h"),
} | {
    f"{family}ForCausalLM": ("model.layers.1.self_attn.o_proj", "model.layers.1.mlp.down_proj")
    for family in ("Llama", "Qwen2", "Gemma2", "Gemma3", "Olmo2")
}
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role[0] }} {{ message.content | trim }}<end>"
    "{% endfor %}{% if add_generation_prompt %}a{% endif %}"
)


def greedy(tiny: Tiny, ids: list[int], tokens: int = 12) -> tuple[list[int], list[float]]:
    """The new tokens of `transformers`, and their log-probabilities."""
    prompt = torch.tensor([ids])
    made = tiny.model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=tokens,
        do_sample=False,
        return_dict_in_generate=True,
        output_logits=True,
    )
    new = made.sequences[0, len(ids) :]
    return new.tolist(), torch.cat(made.logits).log_softmax(1).gather(1, new[:, None])[:, 0].tolist()


@contextlib.contextmanager
def changing_input(tiny: Tiny, module: str, change: Callable[[torch.Tensor], object]) -> Iterator[None]:
    def hook(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        changed = inputs[0].clone()
        change(changed)
        return changed

    with tiny.model.get_submodule(module).register_forward_pre_hook(hook):
        yield


class Generate(Case):
    def decoder(self, kind: str = "LlamaForCausalLM", **settings: Any) -> Tiny:
        return self.make(kind, **{"eos_token_id": None, "bos_token_id": None} | settings)

    def assert_greedy(self, tiny: Tiny, rows: list[dict[str, Any]]) -> None:
        for text, row in zip(TEXTS, rows, strict=True):
            ids, log_probabilities = greedy(tiny, tiny.tokenizer(text).input_ids)
            self.assertEqual(row["ids"], ids)
            self.assertEqual(row["text"], tiny.tokenizer.decode(ids))
            torch.testing.assert_close(row["log_probabilities"], log_probabilities, atol=1e-4, rtol=0)

    def test_greedy_tokens_are_those_of_transformers_in_every_family(self) -> None:
        for kind, (heads, neurons) in DECODERS.items():
            with self.subTest(kind):
                tiny = self.decoder(kind)
                model, config = li.load(tiny.folder), tiny.model.config
                width = getattr(config, "head_dim", 16 // config.num_attention_heads)
                changes: dict[str, Any] = {"ablate": "L1H1", "steer": {"L1N3": 4, "L1H0": -3}}
                plain, changed = (
                    [model.generate(TEXTS, tokens=12, batch=batch, **more)["results"] for batch in (1, 3)]
                    for more in ({}, changes)
                )

                def change_heads(z: torch.Tensor, width: int = width) -> None:
                    z[..., :width] *= -2
                    z[..., width : 2 * width] = 0

                hooks = {
                    "blocks.1.attn.hook_z": lambda z: z * torch.tensor([-2, 0, 1, 1])[: z.shape[2], None],
                    "blocks.1.mlp.hook_post": lambda post: post + 4 * (torch.arange(24) == 3),
                }
                changed.append(model.generate(TEXTS, tokens=12, fwd_hooks=hooks)["results"])
                for rows in [*plain, [row["unchanged"] for row in changed[1]]]:
                    self.assert_greedy(tiny, rows)
                with (
                    changing_input(tiny, heads, change_heads),
                    changing_input(tiny, neurons, lambda post: post[..., 3].add_(4)),
                ):
                    for rows in changed:
                        self.assert_greedy(tiny, rows)
                self.assertTrue(any(row["first_difference"] for row in changed[0]))

    def test_a_long_prompt_wide_heads_and_weights_in_bfloat16_give_the_same_tokens(self) -> None:
        tiny = self.decoder(max_position_embeddings=600, head_dim=72)
        for parameter in tiny.model.parameters():
            parameter.copy_(parameter.bfloat16())
        tiny.model.save_pretrained(tiny.folder)
        texts = ["a b c " * 180 + "d", "k l"]
        found = li.generate(tiny.folder, texts, tokens=12).ids
        self.assertEqual(found, [greedy(tiny, tiny.tokenizer(text).input_ids)[0] for text in texts])

    def test_a_hook_on_grouped_keys_or_values_alone_changes_no_token_after_a_long_prompt(self) -> None:
        model, text = li.load(self.decoder(max_position_embeddings=100).folder), "a b c " * 25 + "d"
        for site in ["blocks.0.attn.hook_k", "blocks.0.attn.hook_v"]:
            found = model.generate(text, tokens=4, fwd_hooks={site: lambda tensor: tensor})
            self.assertEqual(found.ids, model.generate(text, tokens=4).ids)

    def test_hooks_know_their_positions_and_the_cache_is_that_of_one_pass(self) -> None:
        model, seen = li.load(self.decoder().folder), []

        def push_position_5(stream: torch.Tensor, hook: li.StepPoint) -> None:
            seen.append((hook.step, hook.positions[1].tolist()))
            stream[hook.positions == 5] += 1

        sites, site = ["pattern", "scores", "hook_k", "neurons", "residual"], "blocks.0.hook_resid_post"
        result = model.generate(TEXTS, tokens=6, names_filter=sites, fwd_hooks={site: push_position_5})
        self.assertEqual(seen, [(0, [-1, -1, -1, -1, 0]), *((step, [step]) for step in range(1, 6))])
        result = pickle.loads(pickle.dumps(result))
        whole = torch.tensor(result["results"][0]["prompt_ids"] + result.ids[0][:-1])
        self.assertEqual(result.positions[0].tolist(), list(range(len(whole))))
        at_5 = {site: lambda stream: stream + (torch.arange(len(whole)) == 5)[:, None]}
        _, expected = model.run_with_cache(whole, sites, at_5)
        self.assertEqual(list(result.cache), list(expected))
        for name, tensor in expected.items():
            torch.testing.assert_close(result.cache[name][:1], tensor, atol=1e-4, rtol=1e-4)
        self.assertRaises(ZeroDivisionError, model.generate, "a", fwd_hooks={site: lambda _: 1 / 0})

    def test_samples_depend_only_on_the_seed(self) -> None:
        model = li.load(self.decoder().folder)

        def sample(**more: Any) -> Any:
            return model.generate(TEXTS, **{"tokens": 8, "samples": 2, "temperature": 1.5} | more)

        first = sample()
        self.assertEqual(len(set(first.texts)), 6)
        self.assertEqual(sample(batch=1).ids, first.ids)
        self.assertNotEqual(sample(seed=2).ids, first.ids)
        self.assertEqual(sample(top_k=1, samples=1).ids, model.generate(TEXTS, tokens=8).ids)
        idle = sample(steer={"L1N3": 0, "L0MLP": 0})
        self.assertEqual([row["first_difference"] for row in idle["results"]], [None] * 6)
        self.assertIn("The change alters no token", str(idle))

    def test_each_text_stops_for_its_own_reason(self) -> None:
        tiny = self.decoder("GPT2LMHeadModel")
        model, pieces = li.load(tiny.folder), []
        whole = model.generate("a b", temperature=3, tokens=20)
        text, ids = whole.texts[0], whole.ids[0]
        stop = text[9:13]
        cut = model.generate("a b", temperature=3, stop=stop, stream=lambda *piece: pieces.append(piece))
        self.assertEqual((cut.texts, cut["results"][0]["stop_reason"]), ([text.split(stop)[0]], "stop_text"))
        self.assertEqual("".join(piece for _, piece in pieces), cut.texts[0])
        self.assertGreater(len(pieces), 2)
        with self.assertWarnsRegex(li.ResultWarning, "2 of 3 texts stopped early.* 64 positions"):
            full = model.generate(["a" * 60, "a" * 64, "a"], tokens=9)
        self.assertEqual([len(new) for new in full.ids], [4, 0, 9])

        (tiny.folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [999, ids[5]]}))
        end = ids.index(ids[5])
        (row,) = li.generate(tiny.folder, "a b", temperature=3)["results"]
        self.assertEqual((row["ids"], row["stop_reason"]), (ids[: end + 1], "end_token"))
        self.assertEqual(row["text"], tiny.tokenizer.decode(ids[:end]))
        self.assertEqual(
            li.generate(tiny.folder, "a b", temperature=3, tokens=20, ignore_eos=True).ids, [ids]
        )

    def test_chat_prompts_have_the_ids_of_the_template_and_one_start_token(self) -> None:
        tiny = self.decoder()
        tokenizer = tiny.tokenizer
        tokenizer.add_special_tokens({"additional_special_tokens": ["<end>"]})
        tokenizer.add_bos_token, tokenizer.chat_template = True, TEMPLATE
        tiny.model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        for part in (tiny.model, tokenizer):
            part.save_pretrained(tiny.folder)

        def turns(*contents: str) -> list[dict[str, str]]:
            return [{"role": turn.split(":")[0], "content": turn.split(":")[1]} for turn in contents]

        def rendered(chat: list[dict[str, str]]) -> list[int]:
            ending = "continue_final_message" if chat[-1]["role"] == "assistant" else "add_generation_prompt"
            ids = tokenizer.apply_chat_template(chat, **{ending: True})["input_ids"]
            self.assertEqual(ids.count(tokenizer.bos_token_id), 1)
            return list(ids)

        model, asked = li.load(tiny.folder, start_token=True), turns("user: b c ")
        self.assertEqual(li.load(tiny.folder).tokenize("b").ids[0, 0], tokenizer.bos_token_id)
        cases: list[tuple[Any, dict[str, Any], Any]] = [
            (" b c ", {"chat": True}, asked),
            ("b", {"system": "k"}, turns("system:k", "user:b")),
            *(
                (chat, {}, chat)
                for chat in [turns("user:b", "assistant:c", "user:d"), turns("user:b", "assistant:c")]
            ),
        ]
        for given, options, chat in cases:
            (row,) = model.generate(given, tokens=3, ignore_eos=True, **options)["results"]
            self.assertEqual(
                (row["prompt_ids"], row["ids"]), (rendered(chat), greedy(tiny, rendered(chat), 3)[0])
            )
        ended = model.generate("b", chat=True, samples=40, temperature=50, tokens=20)["results"]
        last = {row["ids"][-1] for row in ended if row["stop_reason"] == "end_token"}
        self.assertEqual(last, {tokenizer.convert_tokens_to_ids("<end>")})

        (row,) = self.report(tiny.folder, "predict", "--chat", "--text", " b c ")["results"]
        self.assertEqual(row["tokens"], tokenizer.convert_ids_to_tokens(rendered(asked)))
        pairs = [
            {"clean": " b c", "corrupted": " b d", "correct": "x", "incorrect": "y", "spans": {"cue": "c"}}
        ]
        written = {side: f"<|endoftext|>u {pairs[0][side].strip()}<end>a" for side in ("clean", "corrupted")}
        tokenizer.add_bos_token = False
        tokenizer.save_pretrained(tiny.folder)
        warnings.simplefilter("ignore", li.ResultWarning)
        by_flag = li.patch(li.load(tiny.folder, chat=True), pairs, by="span", span="cue")
        by_hand = li.patch(tiny.folder, [pairs[0] | written], by="span", span="cue")
        self.assertEqual(by_flag["results"], by_hand["results"])

    def test_generated_text_stays_text(self) -> None:
        tiny = self.decoder()
        # One byte in each token: a formula, an escape sequence, line ends, and the two halves of "é".
        bytes_as_letters = ["=", "ě[1m", "Ċ", "č", "Ã", "©"]
        words = ["<|endoftext|>", "a", *bytes_as_letters]
        tokenizer = transformers.GPT2Tokenizer(vocab={word: id for id, word in enumerate(words)}, merges=[])
        tiny.model.resize_token_embeddings(len(words))
        for part in (tiny.model, tokenizer):
            part.save_pretrained(tiny.folder)
        result = li.generate(tiny.folder, "a", samples=40, temperature=50, tokens=30, ablate="L0MLP")
        self.assertEqual(result.texts, [tokenizer.decode(ids) for ids in result.ids])
        self.assertTrue(all(part in "".join(result.texts) for part in ["é", "\x1b[1m", "\r"]))
        flags = [
            "--text=a",
            "--samples=40",
            "--temperature=50",
            "--tokens=30",
            "--ablate=L0MLP",
            "--threads=1",
        ]
        printed = subprocess.check_output([PROGRAM, "generate", "--ckpt", tiny.folder, *flags]).decode()
        self.assertEqual(printed, f"{result}\n")
        self.assertNotRegex(printed, "[\x1b\r]")
        for line in printed.split("\n")[2:]:
            self.assertRegex(line, r"^$|^[a-z ]{8}[│└]|^The texts first differ|^The change alters no")
        result.save(self.folder / "texts.csv")
        with (self.folder / "texts.csv").open(newline="") as file:
            cells = [row["text"] for row in csv.DictReader(file)]
        self.assertTrue(any(text.startswith("=") for text in result.texts))
        self.assertEqual([cell.removeprefix("'") for cell in cells], result.texts)
        self.assertFalse(any(cell.startswith("=") for cell in cells))

    def test_mistakes_are_named(self) -> None:
        model = li.load(self.decoder().folder)
        mistakes: list[tuple[str, dict[str, Any]]] = [
            ("no L3H0.*L2H3", {"ablate": "L3H0"}),
            ("write it as L11N2627=5", {"steer": "L1N1"}),
            ("changed twice", {"ablate": "L1H1", "steer": {"L1H1": 1}}),
            ("part of L1MLP", {"ablate": "L1MLP", "steer": {"L1N1": 1}}),
            ("seed= is for sampling", {"seed": 3}),
            ("top_p= must be above 0", {"top_p": 90}),
            ("tokens= must be at least 1", {"tokens": 0}),
            ("past the limit", {"samples": 10**12}),
            ("no chat template; leave chat= out", {"chat": True}),
            ("batch= cannot be used with hooks", {"batch": 2, "names_filter": "residual"}),
        ]
        for words, options in mistakes:
            self.assertRaisesRegex(li.UsageError, words, model.generate, "a", **options)
        self.assertRaisesRegex(li.UsageError, "only 64 positions", model.generate, "a" * 65)
        self.assertRaisesRegex(li.UsageError, "LEGO run", li.generate, "run7", "a")
        self.assertIn(
            "use a decoder", self.error(self.make("BertForMaskedLM").folder, "generate", "--text=a")
        )
