"""Tracking attention while `transformers` fine-tunes a model."""

from pathlib import PurePath
from typing import Any

from transformers import TrainerCallback
from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module

from . import _native
from ._inputs import example_rows, native_examples
from ._job import native_options
from ._values import as_in_the_program
from .changes import Examples, diff
from .errors import Error, UsageError, warn
from .loading import load
from .result import Result, frame
from .text_model import TextModel

NOT_TRAINED = "nothing is recorded yet; pass the callback to a Trainer, and train"


class AttentionCallback(TrainerCallback):
    """Records every head's scores, and the loss on your texts, while a `Trainer` fine-tunes a model.

    The callback does not change training. It keeps only the first and the latest weights. If a step cannot be
    recorded, the callback warns and training continues. In a notebook, the callback displays the viewer.

    Args:
        texts: Texts that measure what the model could do before fine-tuning, as in `diff`. The viewer shows
            the attention on the first text.
        tokenizer: The model's tokenizer. The default is the trainer's `processing_class`.
        every: The number of steps between records. The default is a tenth of training. The first and last
            steps are always recorded.
        score: The head score to plot, by its name in `attn`.

    Attributes:
        first: The model before training.
        last: The model at the latest record. After training, this is the model that the trainer keeps. With
            `load_best_model_at_end`, the trainer keeps the best model.
    """

    def __init__(
        self,
        texts: Examples,
        tokenizer: Any = None,
        *,
        every: int | None = None,
        score: str | None = None,
    ) -> None:
        if every is not None and every < 1:
            raise UsageError(f"every must be at least 1, not {every}")
        self._texts, self._tokenizer, self._every, self._score = example_rows(texts), tokenizer, every, score
        self._reset()

    def _reset(self) -> None:
        self._row: _native.Row | None = None
        self._step = -1
        self._failures: list[str] = []
        self.first: TextModel | None = None
        self.last: TextModel | None = None

    def _copy(self, step: object, model: Any, processing_class: Any = None, **_: Any) -> TextModel | None:
        tokenizer = processing_class if self._tokenizer is None else self._tokenizer
        try:
            copy: TextModel = load(model, tokenizer, name=f"step {step}")
        # `transformers` and `peft` raise errors of many kinds, and none of them may end the user's training.
        except Exception as error:
            self._failed(step, error)
            return None
        return copy

    def _failed(self, step: object, cause: object) -> None:
        self._failures.append(f"AttentionCallback could not record step {step}: {cause}")
        # After one NaN, every later step fails too. `result` lists them all.
        if len(self._failures) == 1:
            warn([f"{self._failures[0]}. Training goes on."])

    def _record(self, state: Any, **given: Any) -> None:
        if self._row is None or state.global_step == self._step:
            return
        self._step = state.global_step
        self.last = self._copy(self._step, **given)
        if self.last is not None:
            try:
                with as_in_the_program():
                    self._row.add(self.last._native, str(self._step))
            except Error as error:
                self._failed(self._step, error)

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Starts a new recording. Invalid arguments raise an error here, before any training is lost."""
        modules = given["model"].modules()
        if args.fsdp or is_deepspeed_zero3_enabled() or any(map(is_fsdp_managed_module, modules)):
            raise UsageError(
                "AttentionCallback cannot copy weights that FSDP or ZeRO-3 spreads over processes; remove "
                "the callback, and give the saved checkpoints to `diff`"
            )
        if self._tokenizer is None and given.get("processing_class") is None:
            raise UsageError(
                "the trainer has no processing_class; give the tokenizer: AttentionCallback(texts, tokenizer)"
            )
        examples = native_examples(self._texts)
        if examples is None:
            raise UsageError("AttentionCallback needs texts to measure; give some as its first argument")
        self._reset()
        step = state.global_step
        first = self._copy(step, **given) if state.is_world_process_zero else None
        if first is None:
            return
        try:
            with as_in_the_program():
                row = _native.Row(first._native, examples, native_options({"score": self._score}))
                row.add(first._native, str(step))
        except Error as error:
            # With a head that can be read, these two errors are about the texts or the score.
            if first.output is not None and isinstance(error, UsageError | OSError):
                raise
            self._failed(step, error)
            return
        self.first, self.last, self._row, self._step = first, first, row, step

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Records the model if a record is due at this step."""
        is_due = state.global_step % (self._every or max(1, state.max_steps // 10)) == 0
        if is_due or control.should_training_stop:
            self._record(state, **given)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Records the last step if training stops early, before the trainer loads the best weights."""
        if control.should_training_stop:
            self._record(state, **given)

    on_evaluate = on_save = on_epoch_end

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Sets `last` to the model that the trainer keeps."""
        if not (args.load_best_model_at_end and state.best_model_checkpoint):
            self._record(state, **given)
        elif self._row is not None:
            self.last = self._copy(PurePath(state.best_model_checkpoint).name.rpartition("-")[2], **given)

    def result(self) -> Result:
        """Returns the records in the form that `diff` gives for a series of checkpoints.

        `to_pandas("heads")` has every head's scores at every record.
        """
        if self._row is None:
            raise UsageError(self._failures[-1] if self._failures else NOT_TRAINED)
        result = Result(self._row.outcome(self._failures))
        warn(result.warnings)
        return result

    def diff(self, **options: Any) -> Result:
        """Runs `diff` on `first` and `last`, with the callback's texts unless you pass `texts` or `pairs`."""
        if self.first is None or self.last is None:
            raise UsageError(self._failures[-1] if self._failures else NOT_TRAINED)
        usual: dict[str, Any] = {} if "pairs" in options else {"texts": self._texts}
        return diff(self.first, self.last, **usual | options)

    def _repr_html_(self) -> str | None:
        return None if self._row is None else frame(self.result().to_html())
