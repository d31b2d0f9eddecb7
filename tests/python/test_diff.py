"""`diff` against swaps in `transformers` and adapters of `peft`; its saved folders; and its page."""

import copy
import glob
import itertools
import json
import signal
import subprocess
from pathlib import Path
from typing import Any

import lego_interp as li
import peft
import torch
import transformers
from browsers import launch
from playwright.sync_api import expect, sync_playwright
from project import PROGRAM
from safetensors.torch import load_file
from tiny_models import Case, Tiny
from torch import Tensor

TEXTS = ["a b c d e", "f g h", "i j k l m n o", "p q", "r s t u", "v w x y z a"]
# A text of one word has that word masked.
WORDS = list("abcdefgh")
ATTENTION = ("attn.", "ln_1", "input_layernorm", "attention.", "sa_layer_norm")
# Each marks, for `transformers`, what the assistant writes. `<end>` ends a turn.
CHAT_TEMPLATES = [
    """{% if messages[0].role != 'system' %}s b a<end>{% endif %}
    {% for message in messages %}
      {% if message['role'] == 'assistant' %}
    ai{% generation %} {{ message.content | trim }}<end>{% endgeneration %}x
      {%- else %}{{ message.role[0] }} {{ message.content.strip() }}<end>x{% endif %}
    {%- endfor %}{% if add_generation_prompt %}
    ai{% endif %}""".replace("\n    ", "\n"),
    """{{ bos_token }}{% for message in messages %}{% if message.role == 'system' %}{% continue %}{% endif %}
    {%- if message.role == 'user' %}q {{ message.content }} r
    {%- else %}{%- generation %}t {{ message.content + eos_token }}{% endgeneration -%}{% endif %}
    {%- endfor %}""",
]


def part_of(name: str) -> str:
    """The part that a parameter of `transformers` belongs to."""
    numbers = [piece for piece in name.split(".") if piece.isdigit()]
    if numbers:
        return f"L{numbers[0]}{'Attn' if any(word in name for word in ATTENTION) else 'MLP'}"
    is_embedding = any(word in name for word in ("wte", "wpe", "embed_in", "embed_tokens", "embedding"))
    return "embedding" if is_embedding else "head"


def restored(before: Any, after: Any, parts: list[str]) -> Any:
    mixed, earlier = copy.deepcopy(after), dict(before.named_parameters())
    for name, parameter in mixed.named_parameters():
        if part_of(name) in parts:
            parameter[: len(earlier[name])] = earlier[name]
    return mixed


def loss(model: Any, tokenizer: Any) -> float:
    """The mean over predicted tokens."""
    losses = []
    for text in WORDS if tokenizer.mask_token else TEXTS:
        ids = torch.tensor([tokenizer(text).input_ids])
        if tokenizer.mask_token:
            logits, wanted = (
                model(ids.index_fill(1, torch.tensor(1), tokenizer.mask_token_id)).logits[0, 1:2],
                ids[0, 1:2],
            )
        else:
            logits, wanted = model(ids).logits[0, :-1], ids[0, 1:]
        losses.append(torch.nn.functional.cross_entropy(logits, wanted, reduction="none"))
    return float(torch.cat(losses).mean())


def mean_cosine(runs: list[Any], row: dict[str, Any], keys: slice) -> float:
    """Between one head's attention on some keys in two models' outputs, over the inputs."""
    patterns = [
        [side.attentions[row["layer"] - 1][0, row["head"] - 1, :, keys].flatten() for side in both]
        for both in runs
    ]
    return float(torch.stack([torch.cosine_similarity(*both, dim=0) for both in patterns]).mean())


class Compared(Case):
    def trained(self, kind: str, **settings: Any) -> Tiny:
        """A model that knows the texts, so that any damage costs something."""
        tiny = self.make(kind, **settings)
        tokenizer, model = tiny.tokenizer, tiny.model.requires_grad_(True)
        texts = WORDS if tokenizer.mask_token else TEXTS
        (self.folder / "old.txt").write_text("\n".join(texts))
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for text in texts * 8:
            ids = torch.tensor([tokenizer(text).input_ids])
            shown = (
                ids.index_fill(1, torch.tensor(1), tokenizer.mask_token_id) if tokenizer.mask_token else ids
            )
            model(shown, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        model.requires_grad_(False).save_pretrained(tiny.folder)
        return tiny

    def save(self, model: Any, name: str, tokenizer: Any = None) -> str:
        model.save_pretrained(self.folder / name)
        if tokenizer:
            tokenizer.save_pretrained(self.folder / name)
        return name

    def shaken(self, model: Any, spread: float = 0.25) -> Any:
        later = copy.deepcopy(model)
        for parameter in later.parameters():
            parameter.add_(spread * torch.randn_like(parameter))
        return later

    def attempt_diff(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        line = [PROGRAM, "diff", *map(str, arguments), "--threads=1", "--json"]
        has_inputs = any(str(flag).startswith(("--pairs", "--text-file")) for flag in arguments)
        line += [] if has_inputs else ["--text-file=old.txt"]
        return subprocess.run(line, cwd=self.folder, capture_output=True, text=True)

    def diff(self, *arguments: object) -> Any:
        done = self.attempt_diff(*arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def refusal(self, *arguments: object) -> str:
        done = self.attempt_diff(*arguments)
        self.assertIn(done.returncode, (1, 2), done.stderr)
        return done.stderr

    def load(self, like: Any, name: str) -> Any:
        model, report = type(like).from_pretrained(self.folder / name, output_loading_info=True)
        self.assertFalse(report["missing_keys"] or report["mismatched_keys"])
        return model.eval().requires_grad_(False)

    def assert_same_weights(self, found: Any, expected: Any) -> None:
        torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=1e-6, rtol=0)


class Diff(Compared):
    def test_recovery_and_the_saved_repair_match_swaps_in_every_family(self) -> None:
        causal = ["GPT2LMHeadModel", "GPTNeoXForCausalLM", "LlamaForCausalLM", "Qwen2ForCausalLM"]
        for kind in [
            *causal,
            *(f"{name}ForMaskedLM" for name in ("Bert", "Roberta", "DistilBert", "Albert")),
        ]:
            with self.subTest(kind):
                folder, before, tokenizer = self.trained(kind)
                after = self.shaken(before, 0.5)
                found = self.diff(
                    folder, self.save(after, kind), "--restore=l0mlp,embedding", f"--save={kind}-mended"
                )
                first, last = loss(before, tokenizer), loss(after, tokenizer)
                self.assertAlmostEqual(found["before"]["mean"], first, delta=1e-4)
                self.assertAlmostEqual(found["after"]["mean"], last, delta=1e-4)
                later = dict(after.named_parameters())
                self.assertGreater(sum(abs(row["recovery"]) > 0.01 for row in found["results"]), 2)
                for row in found["results"]:
                    regained = (last - loss(restored(before, after, [row["name"]]), tokenizer)) / (
                        last - first
                    )
                    self.assertAlmostEqual(row["recovery"], regained, delta=1e-3, msg=row["name"])
                    own = [
                        (old, later[name])
                        for name, old in before.named_parameters()
                        if part_of(name) == row["name"]
                    ]
                    old, new = (
                        torch.cat([each.flatten() for each in side]) for side in zip(*own, strict=True)
                    )
                    self.assertAlmostEqual(
                        row["weight_change"], float((new - old).norm() / old.norm()), delta=1e-4
                    )
                mended = self.load(after, f"{kind}-mended")
                self.assert_same_weights(mended, restored(before, after, ["L0MLP", "embedding"]))
                own_tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / f"{kind}-mended")
                repair, _, half, *_ = (row["recovery"]["mean"] for row in found["repair"]["results"])
                self.assertAlmostEqual(
                    repair, (last - loss(mended, own_tokenizer)) / (last - first), delta=1e-3
                )
                for old, new in zip(before.parameters(), after.parameters(), strict=True):
                    new.lerp_(old, 0.5)
                self.assertAlmostEqual(half, (last - loss(after, tokenizer)) / (last - first), delta=1e-3)

    def test_patched_outputs_and_likeness_match_hooks(self) -> None:
        folder, before, tokenizer = self.trained("GPT2LMHeadModel")
        after = self.shaken(before)
        found = self.diff(folder, self.save(after, "after"))
        first, last = loss(before, tokenizer), loss(after, tokenizer)
        for row in (row for row in found["results"] if row["part"] != "head"):
            name = {"embedding": "drop", "attention": "h.{}.attn.c_proj", "feed_forward": "h.{}.mlp"}[
                row["part"]
            ]
            path, kept = "transformer." + name.format(row["layer"] - 1), []
            hooks = [
                before.get_submodule(path).register_forward_hook(lambda _, x, y, kept=kept: kept.append(y)),
                after.get_submodule(path).register_forward_hook(lambda _, x, y, kept=kept: kept.pop(0)),
            ]
            loss(before, tokenizer)
            regained = (last - loss(after, tokenizer)) / (last - first)
            self.assertAlmostEqual(row["activation_recovery"]["mean"], regained, delta=1e-3)
            for hook in hooks:
                hook.remove()

        def run(model: Any) -> list[Any]:
            flags = {"output_attentions": True, "output_hidden_states": True}
            return [model(torch.tensor([tokenizer(text).input_ids]), **flags) for text in TEXTS]

        runs = list(zip(run(before), run(after), strict=True))
        for row in found["attention"]:
            self.assertAlmostEqual(row["cosine"], mean_cosine(runs, row, slice(1, None)), delta=1e-4)
            self.assertAlmostEqual(row["cosine_with_sinks"], mean_cosine(runs, row, slice(None)), delta=1e-4)
        # The last of `hidden_states` is taken after the final norm.
        for row in found["streams"][:-1]:
            streams = (
                torch.cat([both[side].hidden_states[row["layer"]][0, 1:] for both in runs]) for side in (0, 1)
            )
            old, new = ((stream - stream.mean(0)) @ (stream - stream.mean(0)).T for stream in streams)
            self.assertAlmostEqual(row["cka"], float((old * new).sum() / old.norm() / new.norm()), delta=1e-4)

        def divergence(old: Any, new: Any) -> Tensor:
            old, new = (side.logits[0, :-1].log_softmax(-1) for side in (old, new))
            return (old.exp() * (old - new)).sum(-1).mean()

        expected = sorted(
            ((float(divergence(*both)), text) for both, text in zip(runs, TEXTS, strict=True)), reverse=True
        )
        self.assertEqual([row["text"] for row in found["changed"]], [text for _, text in expected])
        self.assertAlmostEqual(found["changed"][0]["kl"], expected[0][0], delta=1e-4)

    def test_an_encoders_cosine_leaves_out_the_tokens_that_frame_a_text(self) -> None:
        folder, before, tokenizer = self.make("BertForMaskedLM")
        after, prompts = self.shaken(before), ["a b [MASK] d", "e [MASK] f g h"]
        lines = [
            json.dumps({"clean": prompt, "corrupted": "z" + prompt[1:], "correct": "c", "incorrect": "d"})
            for prompt in prompts
        ]
        (self.folder / "pairs.jsonl").write_text("\n".join(lines))
        found = self.diff(folder, self.save(after, "after"), "--pairs=pairs.jsonl", "--quick")
        ids = [torch.tensor([tokenizer(prompt).input_ids]) for prompt in prompts]
        runs = [[model(each, output_attentions=True) for model in (before, after)] for each in ids]
        for row in found["attention"]:
            self.assertAlmostEqual(row["cosine"], mean_cosine(runs, row, slice(1, -1)), delta=1e-4)
        self.assertEqual({row["text"] for row in found["changed"]}, set(prompts))

    def test_answers_are_scored_alone_from_every_form_of_file(self) -> None:
        examples = [("a b c", " d e"), ("f g", " h"), ("i", " j k l")]
        rows = [{"prompt": prompt, "answer": answer} for prompt, answer in examples]
        (self.folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        saved = "\ufeffAnswer;Note;PROMPT\r\n;;\r\n" + "".join(f"{b};x;{a}\r\n" for a, b in examples)
        (self.folder / "a.CSV").write_text(saved, newline="")
        (self.folder / "list.json").write_text(json.dumps(rows, indent=2))
        (self.folder / "fenced.csv").write_text(f"```csv\n{saved[1:]}```\n", newline="")
        for kind in ("GPT2LMHeadModel", "BertForMaskedLM"):
            folder, model, tokenizer = self.make(kind)
            total = 0.0
            for prompt, answer in examples:
                ids = torch.tensor([tokenizer(prompt + answer).input_ids])
                end = ids.shape[1] - bool(tokenizer.mask_token)
                places = torch.arange(end - len(answer.split()), end)
                labels = torch.full_like(ids, -100).index_copy(1, places, ids[:, places])
                shown = ids.index_fill(1, places, tokenizer.mask_token_id) if tokenizer.mask_token else ids
                total += len(places) * float(model(shown, labels=labels).loss)
            found = self.diff(folder, folder, "--text-file=a.jsonl")
            self.assertAlmostEqual(found["before"]["mean"], total / 6, delta=1e-4)
            self.assertEqual(found["measure"], "loss on the answers")
        for name in ("a.CSV", "list.json", "fenced.csv"):
            self.assertEqual(self.diff(folder, folder, f"--text-file={name}")["before"], found["before"])
        for name, text, words in [
            ("b.json", json.dumps([{"text": "a {"}, {"prompt": "a"}], indent=2), "line 5 has `prompt`"),
            ("b.json", json.dumps(rows)[:-1], "no JSON list"),
            ("b.jsonl", f"# my examples\n{json.dumps(rows[0])}", "line 1 is no JSON object"),
            ("b.jsonl", '\n{"prompt": "a", "reply": " b"}', "line 2 has `"),
            ("b.csv", "question,reply\na,b", "`question`, `reply`"),
            ("b.csv", "prompt, answer\na, b", "padding"),
        ]:
            (self.folder / name).write_text(text)
            self.assertIn(words, self.refusal(folder, folder, f"--text-file={name}"))

    def test_replies_and_labels_are_scored_as_in_transformers(self) -> None:
        folder, model, tokenizer = self.make("LlamaForCausalLM", vocab_size=60)
        tokenizer.add_special_tokens({"additional_special_tokens": ["<end>"]})
        tokenizer.add_bos_token = True
        turns = [("system", "b"), ("user", "a i "), ("assistant", "a"), ("user", "q"), ("assistant", "c d")]
        messages = [{"role": role, "content": content} for role, content in turns]
        chats = [messages, messages[1:4]]
        (self.folder / "a.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
        for template, is_apart in zip(CHAT_TEMPLATES, (True, False), strict=True):
            tokenizer.chat_template = template
            tokenizer.save_pretrained(folder, save_jinja_files=is_apart)
            if not is_apart:
                (folder / "chat_template.jinja").unlink()
            total, count = 0.0, 0
            for chat in chats:
                shown = tokenizer.apply_chat_template(chat, return_assistant_tokens_mask=True)
                ids, replies = torch.tensor([shown["input_ids"]]), torch.tensor([shown["assistant_masks"]])
                total += float(replies.sum() * model(ids, labels=ids.masked_fill(replies == 0, -100)).loss)
                count += int(replies.sum())
            found = self.diff(folder, folder, "--text-file=a.jsonl", "--quick")
            self.assertAlmostEqual(found["before"]["mean"], total / count, delta=1e-4)
        for template, words in [
            ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
            ("{% for message in messages %}{{ message.content | upper }}{% endfor %}", "rewrites a message"),
            ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
        ]:
            (folder / "chat_template.jinja").write_text(template)
            self.assertIn(words, self.refusal(folder, folder, "--text-file=a.jsonl"))

        folder, model, tokenizer = self.make("BertForSequenceClassification")
        (self.folder / "a.csv").write_text("text,label\na b,high\nc d,Low")
        wanted = model(**tokenizer(["a b", "c d"], return_tensors="pt"), labels=torch.tensor([2, 0])).loss
        found = self.diff(folder, folder, "--text-file=a.csv", "--quick")
        self.assertAlmostEqual(found["before"]["mean"], float(wanted), delta=1e-4)

    def test_a_recovery_far_above_one_is_explained(self) -> None:
        folder, good, _ = self.trained("GPT2LMHeadModel")
        # One block is mended and another is damaged a little more, so the net loss is small.
        before, after = copy.deepcopy(good), copy.deepcopy(good)
        noise = torch.randn(16)
        before.transformer.h[1].mlp.c_proj.bias.add_(3 * noise)
        after.transformer.h[2].mlp.c_proj.bias.add_(4 * noise)
        found = self.diff(self.save(before, folder.name), self.save(after, "after"), "--quick")
        largest = max(abs(row["recovery"]) for row in found["results"])
        self.assertGreater(largest, 1.5)
        self.assertRegex(found["warnings"][-1], "far outside 0 to 1.*`prompt` and `answer`")
        plain = self.diff(self.save(good, folder.name), "after", "--quick")
        self.assertNotIn("far outside", str(plain["warnings"]))

    def test_repeated_inputs_change_no_number(self) -> None:
        folder, before, _ = self.trained("GPT2LMHeadModel")
        after = self.save(self.shaken(before, 0.5), "after")
        (self.folder / "many.txt").write_text("\n".join(TEXTS * 30))
        # The corrupted prompts differ, but `diff` does not read them.
        for name, letters in [("few.csv", "z"), ("many.csv", "zyxw")]:
            rows = [
                f"{text[:-2]},{letter}{text[1:-2]},{text[-2:]}, b" for letter in letters for text in TEXTS
            ]
            (self.folder / name).write_text("\n".join(["clean,corrupted,correct,incorrect", *rows]))
        for few, many in [
            ("--text-file=old.txt", "--text-file=many.txt"),
            ("--pairs=few.csv", "--pairs=many.csv"),
        ]:
            once, often = (self.diff(folder, after, inputs) for inputs in (few, many))
            for key in ("inputs", "lost", "results", "repair", "attention", "streams", "changed"):
                self.assertEqual(often[key], once[key], key)
            self.assertIn("only 6 are distinct", str(often["warnings"]))
            self.assertNotIn("distinct", str(once["warnings"]))

    def test_a_checkpoint_that_fails_is_named_and_costs_only_its_own_row(self) -> None:
        folder, before, _ = self.trained("GPT2LMHeadModel")
        fine, broken = self.save(self.shaken(before), "fine"), self.shaken(before)
        broken.transformer.h[1].mlp.c_proj.bias.fill_(torch.nan)
        self.save(broken, "diverged")
        (self.folder / self.save(before, "cut") / "model.safetensors").write_bytes(b"\x10")
        expected = self.diff(folder, fine, "--follow")["results"]
        for later, name in [([fine, "diverged"], "diverged"), (["cut", fine], "cut")]:
            done = self.attempt_diff(folder, *later, f"--view={name}.html")
            self.assertEqual(done.returncode, 1, done.stderr)
            self.assertIn(name, done.stderr.splitlines()[-1])
            found = json.loads(done.stdout)
            self.assertEqual(found["results"], expected)
            self.assertIn(f"Checkpoint {name} is left out", found["warnings"][0])
            self.assertTrue((self.folder / f"{name}.html").exists())
        self.assertIn("diverged: the model gives NaN", self.refusal(folder, "diverged"))
        self.assertNotIn("1 of 3", self.refusal(folder, fine, "mistyped"))

    def test_a_panel_that_the_figure_cannot_have_is_refused_before_a_model_is_opened(self) -> None:
        (self.folder / "old.txt").write_text("a b c")
        for flags, last, beyond in [([], "J", "K"), (["--quick"], "H", "I"), (["--follow"], "C", "D")]:
            self.assertIn("no panel", self.refusal("missing", "missing", *flags, f"--panels={beyond}"))
            self.assertIn("missing", self.refusal("missing", "missing", *flags, f"--panels={last}"))

    def test_python_refuses_keywords_that_conflict_and_names_them(self) -> None:
        two, runs, texts = ["missing", "missing"], ["run7@start", "run7@after-1"], {"texts": TEXTS}
        requests: list[tuple[list[str], dict[str, Any], str]] = [
            (two, {**texts, "pairs": "ioi"}, "texts= or as pairs="),
            (two, {**texts, "quick": True, "restore": "head"}, "restore= needs a repair, which quick="),
            (two, {**texts, "follow": True, "new_texts": TEXTS}, "new_texts= is for two models"),
            (two, {**texts, "objective": lambda logits: logits[:, 0]}, "objective= needs pairs="),
            (two, {**texts, "circuit": "first.json"}, "circuit= needs pairs="),
            (two, {**texts, "new_on": 2}, "new_on= is for the test sets"),
            (runs, {"save": self.folder / "mended"}, "save= needs a pretrained model"),
            (runs, {"inputs": 0}, "inputs= must be at least 1"),
            ([], texts, "give an earlier model"),
        ]
        for models, keywords, words in requests:
            self.assertRaisesRegex(li.UsageError, words, li.diff, *models, **keywords)
        saved = self.folder / "run7.toml"
        li.check("run7", save_baseline=saved, inputs=4)
        self.assertRaisesRegex(
            li.UsageError, "inputs= is for a new", li.check, "run7", baseline=saved, inputs=8
        )
        self.assertRaisesRegex(li.UsageError, "baseline= or save_baseline=", li.check, "run7")
        self.assertRaisesRegex(li.UsageError, "reads chains", li.check, "run7", TEXTS, baseline=saved)

    def test_ctrl_c_while_the_repair_is_written_leaves_no_unfinished_folder(self) -> None:
        # A long table of positions makes the writing slow, and nothing else.
        folder = self.make("GPT2LMHeadModel", max_position_embeddings=2**19).folder
        (self.folder / "old.txt").write_text("a b c")
        (self.folder / "out").mkdir()
        line = [PROGRAM, "diff", folder, folder, "--text-file=old.txt", "--restore=head", "--save=out/mended"]
        with subprocess.Popen(
            line,
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            # A shell starts its background jobs with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while not glob.glob(f"{self.folder}/out/.*/*/*", include_hidden=True):
                self.assertIsNone(process.poll())
            process.send_signal(signal.SIGINT)
            process.communicate()
        self.assertIn([path.name for path in (self.folder / "out").iterdir()], ([], ["mended"]))

    def test_a_model_against_itself_shows_nothing_and_says_why(self) -> None:
        folder = self.trained("GPT2LMHeadModel").folder
        found = self.diff(folder, folder)
        self.assertIn("same weights", found["undefined"])
        self.assertEqual({(row["weight_change"], row["recovery"]) for row in found["results"]}, {(0, None)})
        self.assertEqual((found["changed"], found["repair"], found["lost"]["mean"]), ([], None, 0))
        for value in [row["cosine"] for row in found["attention"]] + [row["cka"] for row in found["streams"]]:
            self.assertAlmostEqual(value, 1)
        self.assertIn("no repair was chosen", self.refusal(folder, folder, "--save=nothing"))

    def test_planted_damage_comes_first_though_another_block_moved_further(self) -> None:
        folder, before, _ = self.trained("GPT2LMHeadModel")
        after = copy.deepcopy(before)
        damaged, shuffled = after.transformer.h[0].mlp, after.transformer.h[2].mlp
        damaged.c_proj.weight.add_(0.4 * torch.randn_like(damaged.c_proj.weight))
        for tensor, axis in [(shuffled.c_fc.weight, 1), (shuffled.c_fc.bias, 0), (shuffled.c_proj.weight, 0)]:
            tensor.copy_(tensor.roll(1, axis))
        found = self.diff(folder, self.save(after, "after"), "--save=mended")
        rows = {row["name"]: row for row in found["results"]}
        self.assertEqual(found["results"][0]["name"], "L0MLP")
        self.assertGreater(rows["L2MLP"]["weight_change"], 1.5 * rows["L0MLP"]["weight_change"])
        self.assertAlmostEqual(rows["L0MLP"]["recovery"], 1, delta=1e-3)
        self.assertAlmostEqual(rows["L2MLP"]["recovery"], 0, delta=1e-3)
        repair = found["repair"]
        self.assertEqual(
            (repair["results"][0]["restored"], repair["choosing_inputs"], repair["tested_inputs"]),
            ("L0MLP", 3, 3),
        )
        self.assert_same_weights(self.load(after, "mended"), restored(before, after, ["L0MLP"]))
        self.assertIn("not empty", self.refusal(folder, "after", "--save=mended"))
        self.assertIn("no worse", self.diff("mended", folder)["undefined"])

    def test_a_classifier_is_read_with_the_earlier_head_and_saved_with_its_own(self) -> None:
        folder, before, tokenizer = self.trained("BertForMaskedLM")
        after = self.shaken(
            transformers.BertForTokenClassification.from_pretrained(folder).eval().requires_grad_(False)
        )
        (self.folder / "new.txt").write_text("\n".join(TEXTS))
        found = self.diff(
            folder,
            self.save(after, "tagger"),
            "--new-text-file=new.txt",
            "--restore=attention",
            "--save=mended",
        )
        self.assertIn("another head", found["warnings"][0])
        read = copy.deepcopy(before)
        read.bert = after.bert
        self.assertAlmostEqual(found["after"]["mean"], loss(read, tokenizer), delta=1e-4)
        mended = restored(before, after, ["L0Attn", "L1Attn", "L2Attn"])
        self.assert_same_weights(self.load(after, "mended"), mended)
        ids = [torch.tensor([tokenizer(text).input_ids]) for text in TEXTS]
        own, new = (
            torch.cat([model(each).logits[0] for each in ids]).log_softmax(-1) for model in (after, mended)
        )
        self.assertAlmostEqual(
            found["groups"][0]["cost"]["mean"], float((own.exp() * (own - new)).sum(-1).mean()), delta=1e-4
        )
        self.assertAlmostEqual(found["new_skill"]["mean"], 0, delta=1e-5)

    def test_pairs_are_measured_by_their_objective(self) -> None:
        folder, before, tokenizer = self.trained("LlamaForCausalLM")
        after = self.shaken(before)
        rows = [(text[:-2], "z" + text[1:-2], text[-2:], " b") for text in TEXTS]
        (self.folder / "pairs.csv").write_text(
            "\n".join(map(",".join, [("clean", "corrupted", "correct", "incorrect"), *rows]))
        )

        def difference(model: Any) -> float:
            logits = [model(torch.tensor([tokenizer(row[0]).input_ids])).logits[0, -1] for row in rows]
            answers = [tokenizer(row[2] + row[3]).input_ids for row in rows]
            return sum(
                float(own[right] - own[wrong]) for own, (right, wrong) in zip(logits, answers, strict=True)
            ) / len(rows)

        found = self.diff(
            folder, self.save(after, "after"), "--pairs=pairs.csv", "--new-pairs=pairs.csv", "--quick"
        )
        first, last, best = difference(before), difference(after), found["results"][0]
        mixed = difference(restored(before, after, [best["name"]]))
        self.assertAlmostEqual(found["lost"]["mean"], first - last, delta=1e-4)
        self.assertAlmostEqual(best["recovery"], (mixed - last) / (first - last), delta=1e-3)
        self.assertAlmostEqual(best["cost"]["mean"], last - mixed, delta=1e-3)

    def test_adapters_match_peft(self) -> None:
        cases = [
            (
                "GPT2LMHeadModel",
                {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "bias": "all"},
            ),
            (
                "LlamaForCausalLM",
                {"target_modules": "all-linear", "use_rslora": True, "rank_pattern": {"q_proj": 3}},
            ),
            (
                "GPTNeoXForCausalLM",
                {"target_modules": ["query_key_value"], "modules_to_save": ["final_layer_norm"]},
            ),
            ("BertForMaskedLM", {"target_modules": ["query", "value"]}),
        ]
        for kind, settings in cases:
            with self.subTest(kind):
                folder, before, tokenizer = self.trained(kind)
                adapted = peft.get_peft_model(
                    self.load(before, folder), peft.LoraConfig(r=2, lora_alpha=5, **settings)
                )
                for parameter in adapted.parameters():
                    parameter.data.add_(0.7 * parameter.requires_grad * torch.randn_like(parameter))
                adapted.eval().requires_grad_(False)
                found = self.diff(
                    folder, self.save(adapted, kind), "--restore=L1Attn", f"--save={kind}-mended"
                )
                self.assertAlmostEqual(found["after"]["mean"], loss(adapted, tokenizer), delta=1e-4)
                self.assertGreater(abs(found["lost"]["mean"]), 0.01)
                self.assertNotIn("applied to", str(found["warnings"]))
                # First in the line, it finds its own base.
                self.assertEqual(self.diff(kind, folder, "--quick")["before"], found["after"])
                merged = restored(before, adapted.merge_and_unload(), ["L1Attn"])
                self.assertAlmostEqual(
                    loss(self.load(before, f"{kind}-mended"), tokenizer), loss(merged, tokenizer), delta=1e-4
                )
        config = self.folder / kind / "adapter_config.json"
        for key, value in [("use_dora", True), ("init_lora_weights", "pissa"), ("peft_type", "IA3")]:
            whole = config.read_text()
            config.write_text(json.dumps(json.loads(whole) | {key: value}))
            self.assertIn(key, self.refusal(folder, kind))
            config.write_text(whole)

    def test_other_shapes_and_tokenizers_are_refused_and_a_grown_vocabulary_is_not(self) -> None:
        folder, before, tokenizer = self.trained("GPT2LMHeadModel")
        for setting, words in [
            ({"num_hidden_layers": 2}, "depth, 3 against 2"),
            ({"num_attention_heads": 4}, "number of heads"),
        ]:
            other = self.make("GPT2LMHeadModel", **setting).folder
            self.assertTrue(all(word in self.refusal(folder, other) for word in (words, str(other))))
        vocabulary = tokenizer.get_vocab()
        vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
        swapped = transformers.GPT2Tokenizer(vocab=vocabulary, merges=[])
        self.assertIn("tokenizers differ", self.refusal(folder, self.save(before, "swapped", swapped)))
        unmerged = transformers.GPT2Tokenizer(vocab=tokenizer.get_vocab(), merges=[])
        self.assertIn(
            'different ids for "a b c d e"', self.refusal(folder, self.save(before, "unmerged", unmerged))
        )

        after, grown = self.shaken(before), copy.deepcopy(tokenizer)
        after.resize_token_embeddings(
            len(tokenizer) + grown.add_tokens(["<new>", "<newer>"]), mean_resizing=False
        )
        after.requires_grad_(False)
        found = self.diff(folder, self.save(after, "grown", grown), "--restore=embedding", "--save=mended")
        first, last, mended = (
            loss(before, tokenizer),
            loss(after, tokenizer),
            restored(before, after, ["embedding"]),
        )
        regained = (last - loss(mended, tokenizer)) / (last - first)
        self.assertAlmostEqual(found["repair"]["results"][0]["recovery"]["mean"], regained, delta=1e-3)
        self.assert_same_weights(self.load(after, "mended"), mended)
        self.assertIn("shape", self.refusal("grown", folder))

    def test_weights_of_two_number_formats_are_saved_without_rounding(self) -> None:
        folder, before, _ = self.trained("LlamaForCausalLM")
        after = self.shaken(before).bfloat16()
        self.diff(folder, self.save(after, "half"), "--restore=L1MLP", "--save=mended")
        self.assertEqual(
            {tensor.dtype for tensor in load_file(self.folder / "mended/model.safetensors").values()},
            {torch.float32, torch.bfloat16},
        )
        self.assert_same_weights(self.load(after, "mended"), restored(before, after.float(), ["L1MLP"]))

    def test_a_trainers_checkpoints_are_followed_in_order_in_a_table_and_a_page(self) -> None:
        folder, before, tokenizer = self.trained("GPT2LMHeadModel")
        models = [before, self.shaken(before, 0.1), self.shaken(before, 0.3)]
        out = "<b>&amp;out"
        names = [
            str(folder),
            self.save(models[1], f"{out}/checkpoint-500"),
            self.save(models[2], f"{out}/checkpoint-1000"),
        ]
        found = self.diff(folder, out, "--view=row.html", "--head=L1H1")
        self.assertEqual([row["checkpoint"] for row in found["results"]], names)
        self.assertEqual(self.diff(folder, names[2], names[1])["results"], found["results"])
        for row, model in zip(found["results"], models, strict=True):
            self.assertAlmostEqual(row["value"]["mean"], loss(model, tokenizer), delta=1e-4)
            patterns = [
                model(torch.tensor([tokenizer(text).input_ids]), output_attentions=True).attentions[1][0, 1]
                for text in TEXTS
            ]
            previous = torch.stack([pattern.diagonal(-1).mean() for pattern in patterns]).mean()
            self.assertAlmostEqual(row["heads"][3]["previous_token"], float(previous), delta=1e-4)
        self.assertIn("no score", self.refusal(folder, out, "--score=nonsense"))

        with sync_playwright() as playwright:
            page = launch(playwright, "chromium").new_page()
            errors: list[object] = []
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(Path(self.folder / "row.html").as_uri())
            expect(page.locator(".heatmap").first).to_contain_text(f"{patterns[0][2, 1]:.2f}")
            side = page.locator("section").first
            side.locator("[name=point]").fill("1")
            side.locator("[name=layer]").select_option("3")
            side.locator("[name=head]").select_option("1")
            expect(side.locator(".when")).to_contain_text("checkpoint 2")
            expect(side.locator("h2")).to_contain_text("attention in L2H0")
            (score,) = [
                head["previous_token"] for head in found["results"][1]["heads"] if head["name"] == "L2H0"
            ]
            expect(side.locator(".curves")).to_contain_text(f"L2H0: {score:.2f}")
        self.assertEqual(errors, [])


Facts = list[tuple[str, str]]


def right_answers(model: Any, tokenizer: Any, facts: Facts, restricted: bool = False) -> float:
    """The share of facts whose answer greedy decoding writes, perhaps from the answers' tokens alone."""
    answers = [tokenizer(answer).input_ids for _, answer in facts]
    allowed = sorted(
        {token for answer in answers for token in answer} if restricted else range(len(tokenizer))
    )
    prompts = torch.tensor([tokenizer(prompt).input_ids for prompt, _ in facts])
    written = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=2,
        do_sample=False,
        prefix_allowed_tokens_fn=lambda *_: allowed,
    )
    return float((written[:, -2:] == torch.tensor(answers)).all(1).double().mean())


class Repairs(Compared):
    def facts(self, name: str, people: str, cities: str) -> Facts:
        """Each answer has two tokens, and the second is always the same."""
        names = itertools.product(people, repeat=2)
        facts = [(f"{a} {b} q", f" {city} z") for (a, b), city in zip(names, itertools.cycle(cities))]
        rows = [json.dumps({"prompt": prompt, "answer": answer}) for prompt, answer in facts]
        (self.folder / name).write_text("\n".join(rows))
        return facts

    def taught(self, model: Any, tokenizer: Any, facts: Facts, steps: int) -> Any:
        model = copy.deepcopy(model).requires_grad_(True)
        ids = torch.tensor([tokenizer(prompt + answer).input_ids for prompt, answer in facts])
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(steps):
            model(ids, labels=ids.index_fill(1, torch.arange(3), -100)).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return model.requires_grad_(False)

    def test_accuracies_are_those_of_greedy_decoding_and_the_saved_repair_restores_answers(self) -> None:
        _, start, tokenizer = self.make("GPT2LMHeadModel", spread=0.1)
        old, new = self.facts("old.jsonl", "abcde", "rstu"), self.facts("new.jsonl", "fghij", "vwx")
        before = self.taught(start, tokenizer, old, 120)
        after = self.taught(before, tokenizer, new, 40)
        models = [self.save(before, "before", tokenizer), self.save(after, "after", tokenizer)]
        files = ["--text-file=old.jsonl", "--new-text-file=new.jsonl"]

        found = self.diff(*models, *files, "--restore=60%", "--save=mixed")
        mixed = copy.deepcopy(after)
        for earlier, own in zip(before.parameters(), mixed.parameters(), strict=True):
            own.lerp_(earlier, 0.6)
        self.assert_same_weights(self.load(after, "mixed"), mixed)
        given = found["repair"]["results"][0]
        self.assertAlmostEqual(given["accuracy"]["mean"], right_answers(mixed, tokenizer, old))
        self.assertAlmostEqual(given["new_accuracy"]["mean"], right_answers(mixed, tokenizer, new))
        (evaluated,) = self.report(self.folder / "after", "eval", "--examples=old.jsonl")["results"]
        for column, restricted in [("accuracy", False), ("restricted_accuracy", True)]:
            expected = right_answers(after, tokenizer, old, restricted)
            self.assertAlmostEqual(found["answers_after"][column]["mean"], expected)
            self.assertAlmostEqual(evaluated[column], expected)
        self.assertGreater(evaluated["restricted_accuracy"], evaluated["accuracy"])

        repair = self.diff(*models, *files[:1], "--save=best")["repair"]
        self.assertEqual((repair["judged_by"], repair["tested_inputs"]), ("accuracy", 13))
        self.assertGreaterEqual(repair["results"][repair["best"]]["accuracy_recovery"]["mean"], 0.9)
        known = right_answers(before, tokenizer, old)
        self.assertGreater(known, 0.9)
        self.assertGreater(right_answers(self.load(after, "best"), tokenizer, old), 0.8 * known)

        # A push toward a word that is no answer hides every fact; one shift of the answers undoes it.
        pushed = copy.deepcopy(before)
        rows = pushed.lm_head.weight[tokenizer(" y r s t u z").input_ids]
        pushed.transformer.ln_f.bias.add_(25 * torch.linalg.pinv(rows)[:, 0])
        self.assertLess(right_answers(pushed, tokenizer, old), 0.1)
        repair = self.diff("before", self.save(pushed, "pushed"), files[0], "--restore=bias")["repair"]
        self.assertEqual(repair["results"][1]["restored"], "one bias for the old answers")
        self.assertGreater(repair["results"][1]["accuracy_recovery"]["mean"], 0.7)

    def test_a_planted_bias_is_taken_out_and_saved_for_transformers(self) -> None:
        (self.folder / "old.txt").write_text("\n".join(TEXTS))
        for kind, bias in [
            ("GPT2LMHeadModel", "transformer.ln_f.bias"),
            ("GPTNeoXForCausalLM", "gpt_neox.final_layer_norm.bias"),
            ("BertForMaskedLM", "cls.predictions.bias"),
            ("RobertaForSequenceClassification", "classifier.out_proj.bias"),
        ]:
            with self.subTest(kind):
                folder, before, tokenizer = self.make(kind)
                after = copy.deepcopy(before)
                after.get_parameter(bias).add_(4 * torch.randn_like(after.get_parameter(bias)))
                found = self.diff(folder, self.save(after, kind), "--restore=bias", f"--save={kind}-mended")
                self.assertAlmostEqual(found["repair"]["results"][0]["recovery"]["mean"], 1, delta=0.03)
                ids = torch.tensor([tokenizer("z y x w").input_ids])
                first, last, mended = (
                    model(ids).logits.log_softmax(-1)
                    for model in (before, after, self.load(after, f"{kind}-mended"))
                )
                self.assertLess((mended - first).abs().max(), 0.1 * (last - first).abs().max())

    def test_a_repair_that_cannot_be_made_is_refused_or_left_out_with_its_reason(self) -> None:
        folder, before, _ = self.trained("LlamaForCausalLM")
        after = self.save(self.shaken(before), "after")
        for asked, words in [
            ("bias", "nor the final norm has one"),
            ("140%", "up to 100%"),
            ("L0MLP,50%", "give it alone"),
            ("0.5", "such as 40%"),
        ]:
            self.assertIn(words, self.refusal(folder, after, f"--restore={asked}"))
        repair = self.diff(folder, after)["repair"]
        self.assertEqual({row["method"] for row in repair["results"]}, {"parts", "interpolation"})
        self.assertIn("bias cannot be corrected", repair["left_out"])
