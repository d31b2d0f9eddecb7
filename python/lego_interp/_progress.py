"""Showing how far a job has come: by a bar for a person, and by an occasional line for a log."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

from . import _native


@contextlib.contextmanager
def showing_progress(job: str, is_shown: bool) -> Iterator[Callable[[float | None, str], None]]:
    """A function that takes the share that is done, and a message. Without a share, the message is a note."""
    in_notebook = "ipykernel" in sys.modules
    has_bar = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    # A notebook shows standard error in red.
    stream = sys.stdout if in_notebook else sys.stderr
    log = _native.ProgressLog()
    with tqdm(
        desc=job,
        total=1,
        file=stream,
        bar_format="{desc} {percentage:3.0f}% |{bar:24}| {remaining} left{postfix}",
        delay=2,
        miniters=0,
        leave=False,
        disable=not (is_shown and has_bar),
    ) as bar:

        def progress(share: float | None, message: str) -> None:
            if share is None:
                if is_shown:
                    tqdm.write(f"{job}: {message}", file=stream)
            elif has_bar:
                bar.set_postfix_str(message, refresh=False)
                bar.update(share - bar.n)
            elif is_shown and (line := log.line(share, message)):
                print(f"{job}: {line}", file=sys.stderr, flush=True)

        yield progress
