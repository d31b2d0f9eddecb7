"""`inspect` against plain PyTorch on whole matrices, on planted heads, and in a browser."""

import csv
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import lego_interp as li
import torch
from browsers import launch
from hooked import Hooked, matrix
from playwright.sync_api import sync_playwright
from project import PROGRAM
from tiny_models import LETTERS, Case, Tiny
from torch import Tensor

DECODERS = ["GPT2LMHeadModel", "GPTNeoXForCausalLM", "LlamaForCausalLM"]
PAIRS = [
    {"clean": clean, "corrupted": corrupted, "correct": f" {cue}", "incorrect": " z", "spans": {"cue": cue}}
    for clean, corrupted, cue in [("a b c d e", "a b f d e", "c"), ("g h i j k l m", "g h i n k l m", "j")]
]
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def sentences(count: int) -> list[str]:
    draw = random.Random(1)
    return [" ".join(draw.choices(LETTERS, k=draw.randint(2, 40))) for _ in range(count)]


class Weights:
    """A decoder's matrices, [in, out], with each norm's gain and centring as a matrix too."""

    def __init__(self, tiny: Tiny) -> None:
        self.hooked, self.model = Hooked(tiny.model), tiny.model
        self.heads, width = tiny.model.config.num_attention_heads, tiny.model.config.hidden_size
        self.centring = torch.eye(width) - (self.hooked.family != "llama") / width
        self.unembedding = self.folded(self.hooked.final_norm) @ matrix(tiny.model.get_output_embeddings())

    def folded(self, norm: Any) -> Tensor:
        return self.centring @ norm.weight.diag()

    def norm(self, layer: int) -> Any:
        return self.hooked.layers[layer].get_submodule(
            "ln_1" if self.hooked.family == "gpt2" else "input_layernorm"
        )

    def head(self, layer: int, head: int) -> list[Tensor]:
        """Q, K, V and O."""
        attention, output, *_ = self.hooked.parts(layer + 1)
        if self.hooked.family == "gpt2":
            inputs = matrix(attention.c_attn).unflatten(1, (3, self.heads, -1))[:, :, head].unbind(1)
        elif self.hooked.family == "gpt_neox":
            inputs = matrix(attention.query_key_value).unflatten(1, (self.heads, 3, -1))[:, head].unbind(1)
        else:
            maps = [(attention.q_proj, head), (attention.k_proj, head // 2), (attention.v_proj, head // 2)]
            inputs = tuple(matrix(one).split(attention.head_dim, 1)[index] for one, index in maps)
        return [*inputs, matrix(output).chunk(self.heads)[head]]

    def circuits(self, layer: int, head: int) -> dict[str, Tensor]:
        """What the head reads through each input, as [width, width]; `values` is also what it writes."""
        *inputs, output = self.head(layer, head)
        query, key, value = (self.folded(self.norm(layer)) @ one for one in inputs)
        return {"queries": query @ key.T, "keys": key @ query.T, "values": value @ output @ self.centring}

    def alone(self, ids: Tensor, layer: int) -> Tensor:
        """What a layer reads of tokens that stand alone, relative to their mean."""
        positions = getattr(self.model.base_model, "wpe", torch.nn.Identity())
        with positions.register_forward_hook(lambda _, x, y: torch.zeros_like(y)):
            streams = [self.hooked.run([int(token)])[1]["residual", min(layer, 1)] for token in ids]
        read = self.norm(layer)(torch.cat(streams))
        return read - read.mean(0)


class Inspect(Case):
    def assert_close(self, found: Any, expected: Any) -> None:
        found, expected = (torch.as_tensor(values, dtype=torch.float64) for values in (found, expected))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)

    def write(self, name: str, lines: list[str]) -> Path:
        (self.folder / name).write_text("".join(line + "\n" for line in lines))
        return self.folder / name

    def test_a_head_s_circuits_and_compositions_are_those_of_the_whole_matrices(self) -> None:
        for kind in DECODERS:
            with self.subTest(kind):
                tiny = self.make(kind)
                found, weights = li.inspect(tiny.folder, "L1H1", top=4).data, Weights(tiny)
                ids = torch.arange(1, len(tiny.tokenizer))
                read, (query, key, value, output) = weights.alone(ids, 1), weights.head(1, 1)
                table = read @ value @ output @ weights.unembedding
                table -= table.mean(1, keepdim=True)
                ends = [table.amax(1).topk(4).values, table.amin(1).topk(4, largest=False).values.flip(0)]
                self.assert_close([row["weight"] for row in found["results"]], torch.cat(ends))
                self.assert_close(
                    [table[row["source_id"] - 1, row["id"]] for row in found["results"]], torch.cat(ends)
                )
                eigenvalues = torch.linalg.eigvals(table[:, ids].double())
                self.assert_close(found["copying_score"], eigenvalues.sum().real / eigenvalues.abs().sum())
                shares = [
                    ((sign * table).topk(5).indices == ids[:, None]).sum() / len(ids) for sign in (1, -1)
                ]
                self.assert_close([found["copying"][0][end] for end in ("copied", "suppressed")], shares)
                self.assertIsNone(found["copying_verdict"])

                scores = read @ query @ (read @ key).T / query.shape[1] ** 0.5
                self.assert_close([row["score"] for row in found["query_key"]], scores.amax(1).topk(4).values)
                self.assert_close(found["same_token"], (scores.argmax(1) + 1 == ids).double().mean())

                self.assertEqual(len(found["composition"]), 2 * 3 * weights.heads)
                for row in found["composition"]:
                    writer, reader = (
                        weights.circuits(int(row[end][1]), int(row[end][3])) for end in ("from", "to")
                    )
                    written, reading = writer["values"], reader[row["into"]]
                    self.assert_close(
                        row["score"], (written @ reading).norm() / written.norm() / reading.norm()
                    )

    def test_a_head_s_output_passes_the_norm_on_its_block(self) -> None:
        tiny, text = self.make("Gemma2ForCausalLM"), "a b c d e f g"
        hooked = Hooked(tiny.model)
        results, norm = (
            hooked.run(tiny.tokenizer(text).input_ids)[1]["head_results", 2],
            hooked.output_norms(2)[0],
        )
        written = (
            results * (1 + norm.weight) / (results.sum(0).square().mean(1, keepdim=True) + norm.eps).sqrt()
        )
        self.assert_close(written.sum(0), hooked.seen["attention_output", 2])
        model = li.load(tiny.folder)
        found = li.inspect(model, "L1H1", texts=[text]).data
        self.assert_close(found["activation"]["mean"], written[1, 1:].norm(dim=1).mean())

        gains = (1 + hooked.output_norms(2)[1].weight) * (1 + hooked.final_norm.weight)
        logits = tiny.model.lm_head.weight @ (matrix(hooked.parts(2)[2])[7] * gains)
        promoted = li.inspect(model, "L1N7").data["results"][0]
        self.assert_close(promoted["weight"], logits.max() - logits.mean())

    def test_a_neuron_s_tokens_are_its_row_through_the_final_norm(self) -> None:
        for kind in DECODERS:
            with self.subTest(kind):
                tiny = self.make(kind)
                found, weights = li.inspect(tiny.folder, "l1n7", top=5).data, Weights(tiny)
                direction = matrix(weights.hooked.parts(2)[2])[7]
                logits = direction @ weights.unembedding
                ranked = (logits - logits.mean()).sort(descending=True)
                ends = [*range(5), *range(-5, 0)]
                self.assert_close([row["weight"] for row in found["results"]], ranked.values[ends])
                self.assertEqual(
                    [row["token"] for row in found["results"]],
                    [tiny.tokenizer.decode([id]) for id in ranked.indices[ends]],
                )
                readers = [row for row in found["composition"] if row["from"] == "L1N7"]
                self.assertEqual(len(readers), 3 * weights.heads)
                for row in readers:
                    written, reading = (
                        direction @ weights.centring,
                        weights.circuits(2, int(row["to"][3]))[row["into"]],
                    )
                    self.assert_close(
                        row["score"], (written @ reading).norm() / written.norm() / reading.norm()
                    )
                # In a parallel block, a neuron reads no head of its own layer.
                writers = {row["from"][:2] for row in found["composition"] if row["to"] == "L1N7"}
                self.assertEqual(writers, {"L0"} if "NeoX" in kind else {"L0", "L1"})

    def test_a_scan_gives_the_activations_of_each_text_alone(self) -> None:
        texts = sentences(50)
        file = self.write("texts.txt", texts)
        for kind in ["GPT2LMHeadModel", "LlamaForCausalLM", "BertForMaskedLM"]:
            tiny = self.make(kind)
            hooked, gates = Hooked(tiny.model), []
            if hooked.family == "llama":
                hooked.layers[1].mlp.gate_proj.register_forward_hook(
                    lambda _, x, y, kept=gates: kept.append(y[0])
                )
            runs = [hooked.run(tiny.tokenizer(text).input_ids)[1] for text in texts]
            words = slice(1, -1 if hooked.family == "bert" else None)
            neuron = [run["neurons", 2][:, 7] for run in runs]
            patterns = [run["pattern", 2][1] for run in runs]
            cases = {
                "L1N7": (neuron, [gate[:, 7] > 0 for gate in gates] or [values > 0 for values in neuron]),
                "L1H1": (
                    [run["head_results", 2][1].norm(dim=1) for run in runs],
                    [pattern[:, words].sum(1) > 0.5 for pattern in patterns],
                ),
            }
            for unit, (by_text, fires) in cases.items():
                with self.subTest(kind=kind, unit=unit):
                    found = self.report(tiny.folder, "inspect", unit, "--text-file", file, "--top=4")
                    values = torch.cat([own[words] for own in by_text])
                    self.assertEqual(found["scanned_tokens"], len(values))
                    self.assert_close(
                        found["firing_rate"], torch.cat([own[words] for own in fires]).double().mean()
                    )
                    self.assert_close(
                        [found["activation"][key] for key in ("mean", "lowest", "highest")],
                        [values.mean(), values.min(), values.max()],
                    )
                    for row in found["histogram"]:
                        self.assertAlmostEqual(
                            row["count"],
                            int(((row["low"] <= values) & (values < row["high"])).sum()),
                            delta=1,
                        )
                    self.assertEqual(sum(row["count"] for row in found["histogram"]), len(values))
                    groups: dict[str, list[float]] = {}
                    for row in found["examples"]:
                        text, at = row["line"] - 1, row["position"] - 1
                        groups.setdefault(row["group"], []).append(row["activation"])
                        self.assertEqual(
                            row["token"].strip(), texts[text].split()[at - (hooked.family == "bert")]
                        )
                        self.assert_close(row["activation"], by_text[text][at])
                        shaded = by_text[text][max(at - 24, 1) : min(at + 7, len(by_text[text][words]) + 1)]
                        self.assert_close(
                            [value for value in row["activations"] if value is not None], shaded
                        )
                        if "H" in unit:
                            self.assertEqual(row["attended_position"] - 2, patterns[text][at, words].argmax())
                    self.assert_close(
                        groups["highest"], torch.stack([own[words].max() for own in by_text]).topk(4).values
                    )
                    for quantile in (0.9, 0.5):
                        exact = float(values.quantile(quantile, interpolation="lower"))
                        self.assertAlmostEqual(
                            groups[f"quantile {quantile}"][0], exact, delta=float(values.abs().max()) / 100
                        )

    def test_on_pairs_a_unit_has_the_attention_and_the_direct_effect_of_plain_hooks(self) -> None:
        file = self.write("pairs.jsonl", [json.dumps(row) for row in PAIRS])
        for kind in ["GPT2LMHeadModel", "LlamaForCausalLM"]:
            with self.subTest(kind):
                tiny = self.make(kind)
                head, neuron = (
                    self.report(tiny.folder, "inspect", unit, "--pairs", file) for unit in ("L1H1", "L1N7")
                )
                weights, expected = Weights(tiny), []
                for row, cue in zip(PAIRS, (2, 3), strict=True):
                    clean, corrupted = (
                        weights.hooked.run(tiny.tokenizer(row[side]).input_ids)[1]
                        for side in ("clean", "corrupted")
                    )
                    correct, incorrect = (
                        tiny.tokenizer(row[side]).input_ids[0] for side in ("correct", "incorrect")
                    )
                    scale = ((clean["residual", 3][-1] @ weights.centring).square().mean() + 0.05).rsqrt()
                    answer = scale * (weights.unembedding[:, correct] - weights.unembedding[:, incorrect])
                    written = clean["neurons", 2][-1, 7] * matrix(weights.hooked.parts(2)[2])[7]
                    direct = [clean["head_results", 2][1, -1] @ answer, written @ answer]
                    activations = [run["neurons", 2][cue, 7] for run in (clean, corrupted)]
                    expected.append([*direct, *clean["pattern", 2][1, -1, [cue, 0]], *activations])
                attention = {
                    row["to"]: row["attention"] for row in head["attention"] if row["from"] == "readout"
                }
                found = [
                    head["direct_effect"]["mean"],
                    neuron["direct_effect"]["mean"],
                    attention["cue"],
                    attention["sink"],
                ]
                found += [neuron["activations"][0][run] for run in ("clean", "corrupted")]
                self.assert_close(found, torch.tensor(expected).mean(0))
                self.assert_close(sum(attention.values()), 1)

    def planted(self, sign: float, focus: float) -> Path:
        """One head writes `sign` times what it reads. `focus` draws its attention to the third token."""
        tiny = self.make(
            "GPT2LMHeadModel", spread=0, hidden_size=64, num_hidden_layers=1, num_attention_heads=1
        )
        model, block = tiny.model.transformer, tiny.model.transformer.h[0]
        for parameter in [model.wpe.weight, block.mlp.c_proj.weight, block.attn.c_attn.weight]:
            parameter.zero_()
        model.wte.weight.copy_(torch.eye(64)[: len(tiny.tokenizer)])
        model.wpe.weight[2, -1] = 1
        block.attn.c_attn.bias[0], block.attn.c_attn.weight[-1, 64] = 8, focus
        block.attn.c_attn.weight[:, 128:] = torch.eye(64)
        block.attn.c_proj.weight.copy_(sign * torch.eye(64))
        tiny.model.save_pretrained(tiny.folder)
        return tiny.folder

    def test_planted_heads_are_named_and_an_idle_one_is_not(self) -> None:
        rows = [
            {
                "clean": f"a b {cue} d e f",
                "corrupted": "a b z d e f",
                "correct": f" {cue}",
                "incorrect": " z",
                "spans": {"cue": cue},
            }
            for cue in "ghijkl"
        ]
        file = self.write("pairs.jsonl", [json.dumps(row) for row in rows])
        cases = [
            (1, 3, "copies", "copies cue"),
            (-1, 3, "suppresses", "suppresses cue"),
            (1, 0, "copies", None),
            (0, 3, None, None),
        ]
        for sign, focus, verdict, role in cases:
            with self.subTest(sign=sign, focus=focus):
                found = self.report(self.planted(sign, focus), "inspect", "L0H0", "--pairs", file)
                self.assertEqual(
                    (found["copying_verdict"], found["role"] and found["role"]["label"]), (verdict, role)
                )
                if sign:
                    self.assertAlmostEqual(found["copying_score"], sign, places=3)
                    self.assertEqual(
                        found["copying"][-1],
                        {"kind": "answers", "tokens": 7, "copied": sign > 0, "suppressed": sign < 0},
                    )
                else:
                    self.assertEqual(
                        (found["copying_score"], found["results"], found["direct_effect"]["mean"]),
                        (None, [], 0),
                    )

    def test_ten_times_the_text_takes_no_more_memory(self) -> None:
        tiny, peaks = self.make("GPT2LMHeadModel", num_hidden_layers=1), []
        for count in (10_000, 100_000):
            line = [
                PROGRAM,
                "inspect",
                "L0N7",
                "--ckpt",
                tiny.folder,
                "--threads=1",
                "--text-file",
                self.write("texts.txt", sentences(count)),
            ]
            # A child's peak starts from its parent's, so a small parent has to measure it.
            done = subprocess.run(
                [sys.executable, "-Sc", PRINT_PEAK, *line],
                cwd=self.folder,
                capture_output=True,
                text=True,
                check=True,
            )
            peaks.append(int(done.stdout.split()[-1]))
        # The larger file's prompts alone would take 50,000 kB. The allocator's peak varies by 8,000.
        self.assertLess(peaks[1] - peaks[0], 20_000)

    def test_examples_stay_text_in_the_terminal_the_page_and_csv(self) -> None:
        words = [
            "<script>alert(1)</script>",
            "<img/src=x/onerror=alert(1)>",
            '"><b>&amp;',
            "=1+cmd",
            "\x1b[2J",
        ]
        tiny = self.make("GPT2LMHeadModel", vocab_size=64)
        tiny.tokenizer.add_tokens(words)
        tiny.tokenizer.save_pretrained(tiny.folder)
        file = self.write("<i>texts.txt", [f"a{word}" for word in words])
        line = [PROGRAM, "inspect", "L1H0", "--ckpt", tiny.folder, "--text-file", file, "--threads=1"]
        for _ in range(2):
            printed = subprocess.run(line, cwd=self.folder, capture_output=True, text=True, check=True).stdout
        self.assertNotIn("\x1b", printed)
        self.assertIn("a[[\\u001b[2J]]", printed)

        with self.assertWarnsRegex(li.ResultWarning, "on first or special tokens"):
            result = li.inspect(tiny.folder, "L1H0", file)
        result.save(self.folder / "examples.csv", table="examples")
        with (self.folder / "examples.csv").open() as table:
            self.assertIn("'=1+cmd", [row["token"] for row in csv.DictReader(table)])
        [saved] = (self.folder / "figures" / "inspect").glob("*.html")
        with sync_playwright() as playwright:
            page = launch(playwright, "chromium").new_page()
            page.goto(saved.as_uri())
            self.assertEqual(page.locator("script, b, i").count(), 0)
            self.assertEqual(
                page.locator("img").evaluate_all("all => all.map(one => one.naturalWidth > 0)"), [True]
            )
            self.assertEqual(set(page.locator(".attending").all_text_contents()), {*words[:-1], "\\u001b[2J"})
            page.set_content(result._repr_html_() or "")
            self.assertIn("head L1H0", page.frame_locator("iframe").locator("h1").inner_text())

    def test_classifiers_and_models_without_a_head_show_what_they_have(self) -> None:
        labels = self.report(self.make("BertForSequenceClassification").folder, "inspect", "L1N0")
        self.assertEqual({row["token"] for row in labels["results"]}, {"low", "middle", "high"})
        self.assertIn("rough guide", labels["warnings"][-1])
        bare = self.report(self.make("BertModel").folder, "inspect", "L1H0", "--text=a b c")
        self.assertEqual((bare["results"], bare["copying_score"], bare["scanned_tokens"]), ([], None, 3))

    def test_a_run_on_text_is_inspected_on_its_own_examples_and_pairs(self) -> None:
        config = [
            "[model]",
            'arch = "gpt2"',
            "layers = 1",
            "heads = 2",
            "width = 16",
            "[[experience]]",
            'task = "modular"',
        ]
        line = [
            PROGRAM,
            "train",
            "--config",
            self.write("modular.toml", config),
            "--out=run",
            "--set=train.epochs=1",
            "--set=train.epoch_steps=1",
        ]
        subprocess.run(line, cwd=self.folder, capture_output=True, check=True)
        found = self.report(self.folder / "run", "inspect", "L0H1")
        self.assertEqual((found["inputs"], found["scanned_texts"]), (32, 1024))
        shares = self.report(self.folder / "run", "lens", "--head=L0H1")["results"]
        self.assert_close(found["direct_effect"]["mean"], shares[0]["effect"])

    def test_one_map_of_columns_serves_texts_and_pairs_that_lack_a_corrupted_prompt(self) -> None:
        folder = self.make("GPT2LMHeadModel").folder
        texts, pairs = (
            self.write("texts.csv", ["id,body", "1,a b c"]),
            self.write("pairs.csv", ["start,good", "a b c d, e", "f g h, i"]),
        )
        found = self.report(
            folder,
            "inspect",
            "L1N0",
            "--text-file",
            texts,
            "--pairs",
            pairs,
            "--columns=text=body,clean=start,correct=good",
        )
        self.assertEqual(
            (found["scanned_tokens"], found["objective"], found["direct_effect_is_exact"]),
            (2, "log-probability", False),
        )
        self.assertEqual({row["corrupted"] for row in found["activations"]}, {None})

    def test_what_cannot_be_inspected_is_refused_with_a_remedy(self) -> None:
        folder = self.make("GPT2LMHeadModel").folder
        for arguments, message in [
            (["L3H0"], "from L0H0 to L2H1"),
            (["L0N24"], "from L0N0 to L2N23"),
            (["9.9"], "write a head as L9H9"),
            (["L1MLP"], "a neuron such as L1N0"),
            (["L1H0", "--tokens=5"], "--tokens is for texts"),
            (["L1H0", "--text=a"], "give longer texts"),
        ]:
            self.assertIn(message, self.error(folder, "inspect", *arguments))
        self.assertIn("`explain`", self.error(Path("run7"), "inspect", "L1H0"))
