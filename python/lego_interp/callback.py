"""Following attention through a fine-tune by `transformers`."""

from collections.abc import Iterable
from typing import Any

from transformers import TrainerCallback

from . import _native
from ._values import as_in_the_program, strings
from .changes import diff
from .errors import UsageError, warn
from .loading import load
from .result import Result, frame
from .text_model import TextModel


class AttentionCallback(TrainerCallback):
    """Records every head's scores, and the loss on some texts, while a `Trainer` fine-tunes a model.

    Only the first and the latest weights are kept, and training is not changed. In a notebook, the callback
    shows itself as the viewer.

    Args:
        texts: What the model could do before. The viewer shows the attention on the first.
        tokenizer: By default, the trainer's `processing_class`.
        every: The steps between records; by default, a tenth of training. The start and the end are always
            recorded.
        score: The head score that the figure follows, as `attn` names it.

    Attributes:
        first: The model before training.
        last: The model at the latest record.
    """

    def __init__(
        self,
        texts: Iterable[str],
        tokenizer: Any = None,
        *,
        every: int | None = None,
        score: str | None = None,
    ) -> None:
        if every is not None and every < 1:
            raise UsageError(f"every must be at least 1, not {every}")
        self._texts, self._tokenizer, self._every, self._score = strings(texts), tokenizer, every, score
        self._row: _native.Row | None = None
        self._step = -1
        self.first: TextModel | None = None
        self.last: TextModel | None = None

    def _record(self, state: Any, model: Any, processing_class: Any = None, **_: Any) -> None:
        if not state.is_world_process_zero or state.global_step == self._step:
            return
        tokenizer = processing_class if self._tokenizer is None else self._tokenizer
        if tokenizer is None:
            raise UsageError(
                "the trainer has no processing_class; give the tokenizer: AttentionCallback(texts, tokenizer)"
            )
        now = load(model, tokenizer, name=f"step {state.global_step}")
        with as_in_the_program():
            if self._row is None:
                self.first, self._row = now, _native.Row(now._native, self._texts, self._score)
            self._row.add(now._native, str(state.global_step))
        self.last, self._step = now, state.global_step

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Begins a new record."""
        self._row, self._step = None, -1
        self._record(state, **given)

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Records the model, if that is due."""
        if state.global_step % (self._every or max(1, state.max_steps // 10)) == 0:
            self._record(state, **given)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Records the last step."""
        self._record(state, **given)

    def result(self) -> Result:
        """What `diff` gives for a row of checkpoints.

        `to_pandas("heads")` has every score at every record.
        """
        if self._row is None:
            raise UsageError("nothing is recorded yet; pass the callback to a Trainer, and train")
        result = Result(self._row.outcome())
        warn(result.warnings)
        return result

    def diff(self, **options: Any) -> Result:
        """`diff` between `first` and `last`: on the callback's texts, unless `texts` or `pairs` are given."""
        if self.first is None or self.last is None:
            raise UsageError("nothing is recorded yet; pass the callback to a Trainer, and train")
        usual: dict[str, Any] = {} if "pairs" in options else {"texts": self._texts}
        return diff(self.first, self.last, **usual | options)

    def _repr_html_(self) -> str | None:
        return None if self._row is None else frame(self.result().to_html())
