"""The causal functions refuse what the commands refuse, and name the keywords that the caller typed."""

import lego_interp as li
from tiny_models import Case


class Keywords(Case):
    def test_options_of_the_other_kind_of_model_are_refused(self) -> None:
        model = li.load(self.make("GPT2LMHeadModel").folder)
        pairs = [{"clean": "a b c", "corrupted": "a d c", "correct": " x", "incorrect": " y"}]
        for words, attempt in [
            ("clause= is for the chains", lambda: li.patch(model, pairs, clause=2)),
            ("cut= is for the chains", lambda: li.ablate(model, pairs, cut="first")),
            ("length= is for the chains", lambda: li.lens(model, pairs, length=4)),
            ("target= is for the chains", lambda: li.circuit(model, pairs, target=2)),
            ("span= is for pairs", lambda: li.patch("run7", span="changed")),
            ("objective= is for pairs", lambda: li.ablate("run7", objective=lambda logits: logits[:, 0])),
            ('add change="relation"', lambda: li.patch("run7", at=3)),
            ('give with_="zero"', lambda: li.ablate("run7", cut="first", with_="mean")),
            ("edges= cannot be used with faithfulness=", lambda: li.circuit("run7", edges=3, faithfulness=1)),
            ("by span or by clause", lambda: li.circuit("run7", by="head")),
            (
                "method: unknown method `exakt`; did you mean `exact`",
                lambda: li.patch("run7", method="exakt"),
            ),
        ]:
            self.assertRaisesRegex(li.UsageError, words, attempt)
