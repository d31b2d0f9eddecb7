"""`train` and `plot` name Python's keywords in their errors, and refuse what the program refuses."""

from types import SimpleNamespace

import lego_interp as li
from project import ROOT
from test_lego_defaults import SHORT
from tiny_models import Case


class Keywords(Case):
    def test_a_stopped_run_says_how_to_go_on(self) -> None:
        def stop(_: SimpleNamespace) -> None:
            raise KeyboardInterrupt

        with self.assertRaisesRegex(KeyboardInterrupt, "stopped after step 2; .* and resume= goes on"):
            li.train(self.folder / "run", settings=SHORT, observer=stop, progress=False)

    def test_nothing_is_written_for_options_that_cannot_work(self) -> None:
        run, file = self.folder / "run", self.folder / "mine"
        file.write_text("mine")
        with self.assertRaisesRegex(li.UsageError, "init_after= chooses a snapshot of init="):
            li.train(run, settings=SHORT, init_after=1)
        with self.assertRaisesRegex(li.UsageError, "mine"):
            li.train(run, settings=SHORT, tensorboard=file)
        self.assertEqual((run.exists(), file.read_text()), (False, "mine"))

    def test_a_plot_of_too_many_panels(self) -> None:
        with self.assertRaisesRegex(li.UsageError, "with where=, or average with mean_over="):
            li.plot(
                "replay", "accuracy", facet="trained_on,tested_on,position,replay", analyses=ROOT / "analyses"
            )
