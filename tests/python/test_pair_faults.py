"""What is wrong with a pairs file, or with a model on it, is named with the row."""

from typing import Any

import torch
from tiny_models import LABELS, Case

HEADER = "clean,corrupted,correct,incorrect\n"


class PairFaults(Case):
    def setUp(self) -> None:
        super().setUp()
        self.tiny = self.make("GPT2LMHeadModel")

    def write(self, *rows: str, header: str = HEADER) -> str:
        (self.folder / "pairs.csv").write_text(header + "\n".join(rows))
        return "--pairs=pairs.csv"

    def always_prefer(self, *tokens: str) -> None:
        """Each of these tokens gets a logit far above that of the next, and of any other."""
        model = self.tiny.model
        model.transformer.ln_f.weight[0], model.transformer.ln_f.bias[0] = 0, 1
        for index, token in enumerate(reversed(tokens), 1):
            model.lm_head.weight[self.tiny.tokenizer.convert_tokens_to_ids(token), 0] = 20 * index
        model.save_pretrained(self.tiny.folder)

    def warnings(self, *rows: str) -> Any:
        return self.report(self.tiny.folder, "ablate", self.write(*rows))["warnings"]

    def test_pairs_that_cannot_be_compared_are_left_out_and_counted(self) -> None:
        tiny, same, masks = (
            self.make("BertForMaskedLM"),
            "a [MASK],A [MASK],x,y",
            "a [MASK],b [MASK] [MASK],x,y",
        )
        found = self.report(tiny.folder, "ablate", self.write(same, "a [MASK],b c [MASK],x,y", masks))
        self.assertEqual((found["inputs"], found["left_out"]), (1, {"same_tokens": 1, "unaligned": 1}))
        message = self.error(tiny.folder, "patch", self.write(masks))
        self.assertRegex(message, r"no pair is left.*pairs.csv.*lined up: row 1 \(line 2\)")

    def test_a_sound_file_has_no_warning(self) -> None:
        self.always_prefer("Ġx")
        self.assertEqual(self.warnings("a b,c b, x, y", "d e,f e, x, z"), [])

    def test_an_answer_without_its_space_is_scored_as_typed(self) -> None:
        self.always_prefer("Ġx", "x")
        [warning] = self.warnings("a b,c b, x, y", "d e,f e,x,y")
        self.assertIn("far likelier with a leading space in row 2 (line 3).", warning)
        first = self.report(self.tiny.folder, "ablate", self.write("d e,f e,x,y"))["first_pair"]
        self.assertEqual((first["clean"], first["correct"]), (["d", " e"], ["x"]))

    def test_a_task_that_the_model_fails(self) -> None:
        self.always_prefer("Ġx")
        [warning] = self.warnings("a b,c b, x, y", "d e,f e, y, x")
        self.assertRegex(warning, r"fails this task.* row 2 \(line 3\)\.$")

    def test_a_corruption_that_changes_nothing(self) -> None:
        self.tiny.model.transformer.ln_f.weight[:] = 0
        self.tiny.model.save_pretrained(self.tiny.folder)
        self.assertIn(
            "no effect to trace", self.error(self.tiny.folder, "patch", self.write("a b,c b, x, y"))
        )

    def test_a_choice_that_matches_nothing(self) -> None:
        pairs = self.write("a b,c b, x, y")
        for flag, words in [
            ("--head=L3H0", "L0H0 to L2H1"),
            ("--span=chnged", "changed"),
            ("--position=3", "3"),
        ]:
            with self.subTest(flag):
                self.assertIn(words, self.error(self.tiny.folder, "patch", pairs, "--by=head", flag))

    def test_a_classifier_reads_labels_on_sentence_pairs(self) -> None:
        tiny = self.make("BertForSequenceClassification")
        header = "clean,clean_pair,corrupted,corrupted_pair,correct,incorrect\n"
        found = self.report(tiny.folder, "patch", self.write("a b,c d,a b,e d,High,0", header=header))
        for side, second in [("clean", "c d"), ("corrupted", "e d")]:
            logits = tiny.model(**tiny.tokenizer("a b", second, return_tensors="pt")).logits[0]
            torch.testing.assert_close(
                found["untouched"][side]["mean"], float(logits[2] - logits[0]), atol=1e-4, rtol=0
            )
        message = self.error(tiny.folder, "patch", self.write("a b,c b,midle,low"))
        self.assertRegex(message, f"row 1 .*no label.*{LABELS[1]}")
