"""`AttentionCallback` in a real `Trainer`: what it records, and that it never ends the training."""

import warnings
from typing import Any
from unittest import mock

import lego_interp as li
import torch
import transformers
from tiny_models import Case, Tiny

TEXTS = ["a b c a b", "d e f g"]
ROWS = [{"input_ids": [3, 4, 5, 6], "labels": [3, 4, 5, 6]}] * 8
# Training on the rows above makes the loss on these worse, so the first evaluation is the best.
HELD_OUT = [{"input_ids": [3, 4, 5, 6], "labels": [9, 9, 9, 9]}]
KEEPING_THE_BEST = {
    "load_best_model_at_end": True,
    "eval_strategy": "steps",
    "eval_steps": 2,
    "save_steps": 2,
}


class Callback(Case):
    def trainer(self, tiny: Tiny, callbacks: list[Any], rows: Any = ROWS, **settings: Any) -> Any:
        usual = {"max_steps": 6, "learning_rate": 0.05, "save_strategy": "steps" if settings else "no"}
        arguments = transformers.TrainingArguments(
            self.folder / "out", report_to=[], disable_tqdm=True, use_cpu=True, **usual | settings
        )
        trainer = transformers.Trainer(
            tiny.model.requires_grad_(True),
            arguments,
            transformers.default_data_collator,
            rows,
            HELD_OUT,
            processing_class=tiny.tokenizer,
            callbacks=callbacks,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        return trainer

    def loss_at(self, tiny: Tiny, step: int) -> Any:
        return li.diff(tiny.folder, self.folder / f"out/checkpoint-{step}", texts=TEXTS, quick=True)["after"]

    def test_each_record_is_of_its_own_step_and_diff_is_of_the_model_that_is_kept(self) -> None:
        stopper = transformers.EarlyStoppingCallback(1)
        for every, others, steps in [(4, [], [0, 4, 6]), (3, [], [0, 3, 6]), (3, [stopper], [0, 3, 4])]:
            with self.subTest(steps):
                tiny, callback = self.make("GPT2LMHeadModel"), li.AttentionCallback(TEXTS, every=every)
                trainer = self.trainer(tiny, [callback, *others], **KEEPING_THE_BEST)
                trainer.train()
                self.assertEqual(trainer.state.best_global_step, 2)
                records = callback.result()["results"]
                self.assertEqual([row["checkpoint"] for row in records], [f"step {step}" for step in steps])
                self.assertEqual(records[-1]["value"], self.loss_at(tiny, steps[-1]))
                kept = callback.diff(quick=True)
                self.assertEqual((kept["later"], kept["after"]), ("step 2", self.loss_at(tiny, 2)))

    def test_nan_gives_one_warning_and_the_earlier_records_stay(self) -> None:
        class Spoiler(transformers.TrainerCallback):
            def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
                if state.global_step == 3:
                    given["model"].transformer.h[1].mlp.c_proj.bias.data.fill_(torch.nan)

        callback = li.AttentionCallback(TEXTS, every=2)
        trainer = self.trainer(self.make("GPT2LMHeadModel"), [Spoiler(), callback])
        with warnings.catch_warnings(record=True, action="always") as caught:
            self.assertEqual(trainer.train().global_step, 6)
        (message,) = [str(one.message) for one in caught if "AttentionCallback" in str(one.message)]
        self.assertIn("step 4", message)
        with self.assertWarns(li.ResultWarning):
            result = callback.result()
        self.assertEqual([row["checkpoint"] for row in result["results"]], ["step 0", "step 2"])
        self.assertIn("step 6", result.warnings[-1])
        self.assertRaisesRegex(li.Error, "step 6", callback.diff)

    def test_a_regression_head_gives_a_warning(self) -> None:
        tiny = self.make("BertForSequenceClassification", id2label={0: "score"})
        callback = li.AttentionCallback(TEXTS)
        trainer = self.trainer(tiny, [callback], [{"input_ids": [2, 7, 8, 3], "labels": 0.5}] * 8)
        with self.assertWarnsRegex(li.ResultWarning, "num_labels"):
            self.assertEqual(trainer.train().global_step, 6)
        self.assertRaisesRegex(li.UsageError, "num_labels", callback.result)

    def test_a_generation_config_that_cannot_be_saved_does_not_end_training(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        tiny.model.generation_config.temperature = 0.5
        self.assertRaises(ValueError, tiny.model.generation_config.save_pretrained, self.folder / "config")
        callback = li.AttentionCallback(TEXTS)
        with warnings.catch_warnings(record=True, action="always") as caught:
            self.assertEqual(self.trainer(tiny, [callback]).train().global_step, 6)
        was_told = any("could not record" in str(warning.message) for warning in caught)
        self.assertEqual(was_told, callback.last is None)

    def test_sharded_weights_and_wrong_arguments_are_refused_before_the_first_step(self) -> None:
        tiny = self.make("GPT2LMHeadModel")
        trainer = self.trainer(tiny, [li.AttentionCallback(TEXTS, score="nonsense")])
        self.assertRaisesRegex(li.UsageError, "no score", trainer.train)
        self.assertEqual(trainer.state.global_step, 0)

        def begin() -> None:
            given = {"model": tiny.model, "processing_class": tiny.tokenizer}
            li.AttentionCallback(TEXTS).on_train_begin(trainer.args, trainer.state, trainer.control, **given)

        # Every process must refuse, or the others would wait for the first.
        trainer.state.is_world_process_zero, trainer.args.fsdp = False, True
        self.assertRaisesRegex(li.UsageError, "FSDP", begin)
        trainer.args.fsdp = None
        begin()
        deepspeed = transformers.integrations.deepspeed
        stage_3 = mock.Mock(is_zero3=lambda: True)
        deepspeed.set_hf_deepspeed_config(stage_3)
        self.addCleanup(deepspeed.unset_hf_deepspeed_config)
        self.assertRaisesRegex(li.UsageError, "ZeRO-3", begin)
