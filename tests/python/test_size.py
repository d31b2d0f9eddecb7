"""Half-precision weights, fused attention and the memory budget change a job's cost, and not its results."""

import json
import math
import random
import subprocess
import warnings
from typing import Any

import lego_interp as li
import torch
from lego_interp.gpu.jobs import report_difference
from project import PROGRAM
from tiny_models import LETTERS, Case, Tiny


def text(length: int) -> str:
    return " ".join(random.Random(length).choices(LETTERS, k=length))


def unchanged(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


class Size(Case):
    def write_pairs(self, shared: str, *lengths: int) -> str:
        pairs = [
            {
                "clean": f"{shared} a {end}",
                "corrupted": f"{shared} b {end}",
                "correct": " c",
                "incorrect": " d",
            }
            for end in map(text, lengths)
        ]
        (self.folder / "pairs.jsonl").write_text("".join(f"{json.dumps(pair)}\n" for pair in pairs))
        return "--pairs=pairs.jsonl"

    def assert_runs_alike(self, tiny: Tiny, texts: list[str]) -> None:
        """Our padded batch against each text alone: the logits, and their gradient at the embedding."""
        model = li.load(tiny.folder)
        ours = torch.zeros(model.width, requires_grad=True)
        theirs = torch.zeros(model.width, requires_grad=True)
        found = model.run_with_hooks(texts, {"token_embedding": lambda rows: rows + ours})
        hook = tiny.model.get_input_embeddings().register_forward_hook(lambda _, x, rows: rows + theirs)
        expected = [tiny.model(**tiny.tokenizer(one, return_tensors="pt")).logits[0] for one in texts]
        hook.remove()
        is_real = model.tokenize(texts).mask.bool()
        torch.testing.assert_close(found[is_real], torch.cat(expected), atol=1e-4, rtol=1e-4)
        for logits in (found[is_real], torch.cat(expected)):
            torch.autograd.backward(logits.sin().mean())
        assert theirs.grad is not None
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4 * float(theirs.grad.abs().max()), rtol=0)


class HalfPrecision(Size):
    def stored_in(self, dtype: torch.dtype, kind: str, **settings: Any) -> Tiny:
        """The folder holds half precision, and the model in memory has the same values in f32."""
        tiny = self.make(kind, **settings)
        for parameter in tiny.model.parameters():
            parameter.data = parameter.data.to(dtype)
        tiny.model.save_pretrained(tiny.folder)
        tiny.model.float()
        return tiny

    def test_weights_stay_as_stored_and_give_the_results_of_f32(self) -> None:
        for dtype, kind, settings in [
            # Its feed-forward matrices are widened in two blocks.
            (torch.bfloat16, "LlamaForCausalLM", {"intermediate_size": 17_000, "spread": 0.1}),
            (torch.float16, "GPT2LMHeadModel", {}),
            (torch.float16, "GPTNeoXForCausalLM", {}),
            (torch.bfloat16, "BertForMaskedLM", {}),
        ]:
            with self.subTest(kind):
                tiny = self.stored_in(dtype, kind, **settings)
                held = li.load(tiny.folder)._parameters()[0]
                self.assertEqual({tensor.dtype for _, tensor in held if tensor.dim() == 2}, {dtype})
                self.assert_runs_alike(tiny, [text(3), text(7)])

    def test_commands_report_what_they_do_on_the_same_weights_in_f32(self) -> None:
        half, pairs = self.stored_in(torch.bfloat16, "LlamaForCausalLM"), self.write_pairs("x", *range(3, 27))
        tuned = self.stored_in(torch.bfloat16, "LlamaForCausalLM", spread=0.32)
        (self.folder / "texts.txt").write_text("".join(f"{text(length)}\n" for length in range(5, 12)))
        examples = [{"prompt": text(length), "answer": " a"} for length in range(5, 12)]
        (self.folder / "examples.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in examples))

        def reports() -> list[Any]:
            lines = [
                ["patch", pairs, "--by=head", "--method=both"],
                ["lens", pairs],
                ["circuit", pairs, "--edges=8", "--test-nodes=1"],
                ["inspect", "L1H1", pairs],
                ["generate", "--text=a b", "--tokens=3"],
                ["eval", "--examples=examples.jsonl"],
                ["probe", pairs, "--steps=2"],
            ]
            repair = li.diff(half.folder, tuned.folder, texts=self.folder / "texts.txt")
            return [*(self.report(half.folder, *line) for line in lines), repair.data]

        as_stored = reports()
        for tiny in (half, tuned):
            tiny.model.save_pretrained(tiny.folder)
        for found, expected in zip(as_stored, reports(), strict=True):
            self.assertLess(report_difference(found, expected), 1e-4)


class FusedAttention(Size):
    def test_long_texts_match_transformers_alone_and_padded(self) -> None:
        for kind, settings in [
            ("LlamaForCausalLM", {}),
            ("BertForMaskedLM", {}),
            ("MistralForCausalLM", {"sliding_window": 40}),
            ("Gemma2ForCausalLM", {"sliding_window": 40}),
            ("ModernBertForMaskedLM", {"local_attention": 40}),
        ]:
            with self.subTest(kind):
                tiny = self.make(kind, max_position_embeddings=160, **settings)
                self.assert_runs_alike(tiny, [text(150)])
                self.assert_runs_alike(tiny, [text(20), text(140)])

    def test_sweeps_and_circuits_are_those_of_a_pass_that_builds_every_pattern(self) -> None:
        self.enterContext(warnings.catch_warnings(action="ignore", category=li.ResultWarning))
        model = li.load(self.make("LlamaForCausalLM", max_position_embeddings=160).folder)
        self.write_pairs(text(9), 66, 67, 68, 69)
        pairs, hooks = (
            self.folder / "pairs.jsonl",
            {f"blocks.{at}.attn.hook_pattern": unchanged for at in range(3)},
        )
        for job, options in [(li.patch, {"by": "head"}), (li.circuit, {"edges": 8, "test_nodes": 1})]:
            fused, whole = (job(model, pairs, **options, **more).data for more in ({}, {"fwd_hooks": hooks}))
            difference = report_difference(fused, whole)
            # Two ways that are really different do not agree to the last bit. Effects are shares of a gap
            # of 0.02, which magnifies rounding.
            self.assertTrue(0 < difference < 1e-3, difference)

    def test_pruning_stage_by_stage_gives_the_circuit_of_a_whole_backward_pass(self) -> None:
        # Through these windows, the last token sees only the last ten, however long the prompt is.
        tiny = self.make("MistralForCausalLM", sliding_window=4, max_position_embeddings=300)

        def circuit(length: int, method: str) -> Any:
            pairs = [
                {
                    "clean": f"a {text(length)} {text(9 + group)} a e f",
                    "corrupted": f"b {text(length)} {text(9 + group)} b e f",
                    "correct": " c",
                    "incorrect": " d",
                    "group": str(group),
                }
                for group in range(6)
            ]
            (self.folder / "pairs.jsonl").write_text("".join(f"{json.dumps(pair)}\n" for pair in pairs))
            flags = ["--pairs=pairs.jsonl", "--group=group", "--edges=12", "--test-nodes=0"]
            return self.report(tiny.folder, "circuit", *flags, f"--method={method}")["results"]

        whole = circuit(1, "pruning")
        self.assertLess(report_difference(circuit(260, "pruning"), whole), 1e-3)
        self.assertEqual(report_difference(circuit(1, "relp"), whole), math.inf)

    def test_generation_after_a_long_prompt_matches_transformers(self) -> None:
        tiny = self.make("LlamaForCausalLM", max_position_embeddings=400)
        ids = tiny.tokenizer(text(330), return_tensors="pt").input_ids
        expected = tiny.model.generate(ids, max_new_tokens=3, do_sample=False, eos_token_id=None)
        line = ["generate", f"--text={text(330)}", "--tokens=3", "--ignore-eos", "--steer=L1H1=0"]
        self.assertEqual(self.report(tiny.folder, *line)["results"][0]["ids"], expected[0, -3:].tolist())


class Memory(Size):
    def attempt_within(self, gigabytes: str, tiny: Tiny, *line: str) -> str:
        done = self.attempt(tiny.folder, *line, LEGO_INTERP_MEMORY_GB=gigabytes)
        self.assertIn(done.returncode, (1, 2), done.stderr)
        return done.stderr

    def test_weights_are_counted_in_their_stored_format(self) -> None:
        tiny = self.make("LlamaForCausalLM")
        config = json.loads((tiny.folder / "config.json").read_text()) | {"intermediate_size": 10**7}
        for dtype, words in [
            ("bfloat16", "about 3.2 GB .* use a smaller"),
            ("float32", "about 6.3 GB .* bf16"),
        ]:
            (tiny.folder / "config.json").write_text(json.dumps(config | {"dtype": dtype}))
            self.assertRegex(self.attempt_within("3", tiny, "predict", "--text=a"), words)
        self.assertIn("such as 16", self.attempt_within("3 GB", tiny, "predict", "--text=a"))

    def test_a_pair_that_does_not_fit_is_refused_before_it_runs(self) -> None:
        tiny, pairs = self.make("LlamaForCausalLM", max_position_embeddings=9000), self.write_pairs("x", 8000)
        message = self.attempt_within("2", tiny, "patch", pairs, "--site=pattern", "--by=head")
        self.assertRegex(message, "a pair of 8002 tokens .* GB of memory.* shorter prompts")


class Time(Size):
    def test_a_long_job_begins_with_an_estimate_and_a_short_one_has_none(self) -> None:
        tiny = self.make("LlamaForCausalLM", max_position_embeddings=5000)
        short = self.attempt(tiny.folder, "patch", self.write_pairs("x", 3, 4), "--by=token")
        self.assertEqual((short.returncode, "Expect" in short.stderr), (0, False))
        pairs = self.write_pairs("x", *[4000] * 40)
        line = [str(PROGRAM), "patch", f"--ckpt={tiny.folder}", pairs, "--by=token", "--threads=1"]
        with subprocess.Popen(line, cwd=self.folder, stderr=subprocess.PIPE, text=True) as job:
            assert job.stderr is not None
            first = job.stderr.readline()
            job.kill()
        self.assertRegex(first, r"Expect this to take about [\d.]+ (minutes|hours|days)\.")
