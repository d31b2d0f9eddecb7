"""The interventions of docs/guides/patching.md, plainly: one pair, answer and patch to a forward pass."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from hooked import Edits, Hooked, Site, matrix
from relevance import epsilon_and_gain, relevance_rules
from tiny_models import Tiny
from torch import Tensor

CLEAN, CORRUPTED = 0, 1
Activations = dict[Site, Tensor]
# From the untouched clean and corrupted runs to the edits of a third.
Intervention = Callable[[list[Activations]], Edits]


class HookedPair:
    """A row of a pairs file. Every word is one token, so a span is a letter that occurs once."""

    def __init__(self, tiny: Tiny, hooked: Hooked, row: dict[str, Any]) -> None:
        self.hooked, self.is_causal = hooked, not hooked.is_encoder
        tokenizer = tiny.tokenizer
        self.prompts = [tokenizer(row[side]).input_ids for side in ("clean", "corrupted")]
        self.answers = [
            [tokenizer(answer, add_special_tokens=False).input_ids for answer in row[side]]
            for side in ("correct", "incorrect")
        ]
        words = [tokenizer.decode([token]).strip() for token in self.prompts[CLEAN]]
        masks = [index for index, word in enumerate(words) if word == "[MASK]"]
        self.readouts = masks or [len(words) - 1]
        self.spans = {name: [words.index(word)] for name, word in row["spans"].items()}
        self.spans["readout"] = self.readouts
        named = [index for span in self.spans.values() for index in span]
        self.spans["other"] = [index for index in range(len(words)) if index not in named]
        self.untouched = functools.cache(self.run_both)

    def run_both(self, continuation: tuple[int, ...] = ()) -> list[Activations]:
        return [self.hooked.run([*prompt, *continuation])[1] for prompt in self.prompts]

    def log_probabilities(self, side: int, answer: list[int], intervention: Intervention | None) -> Tensor:
        """[answer token, class]"""
        continuation = tuple(answer[:-1]) if self.is_causal else ()
        edits = intervention(self.untouched(continuation)) if intervention else {}
        logits = self.hooked.run([*self.prompts[side], *continuation], edits)[0].double()
        return (logits[self.readouts[0] :] if self.is_causal else logits[self.readouts]).log_softmax(-1)

    def score(self, side: int, objective: str, intervention: Intervention | None = None) -> Tensor:
        if objective == "kl":
            clean = self.log_probabilities(CLEAN, [0], None)[0]
            return (clean.exp() * (clean - self.log_probabilities(side, [0], intervention)[0])).sum()
        runs: dict[tuple[int, ...], Tensor] = {}

        def log_probability(answer: list[int]) -> Tensor:
            if tuple(answer[:-1]) not in runs:
                runs[tuple(answer[:-1])] = self.log_probabilities(side, answer, intervention)
            return runs[tuple(answer[:-1])][range(len(answer)), answer].sum()

        correct, incorrect = (
            torch.stack([*map(log_probability, each)]).logsumexp(0) for each in self.answers
        )
        return {
            "logit-difference": correct - incorrect,
            "probability-difference": correct.exp() - incorrect.exp(),
            "log-probability": correct,
        }[objective]

    def reaches(self, row: dict[str, Any]) -> bool:
        return row.get("position", 0) <= len(self.prompts[CLEAN])

    def mask(self, row: dict[str, Any], tensor: Tensor) -> Tensor:
        """The part of a site's tensor that a row of results is about."""
        mask = torch.zeros_like(tensor, dtype=torch.bool)
        part = mask[row["head"] - 1] if "head" in row else mask
        positions: Any = self.spans[row["span"]] if "span" in row else slice(None)
        if row.get("span") == "readout" and self.is_causal:
            positions = slice(self.readouts[0], None)
        if "position" in row:
            positions = row["position"] - 1
        part[..., positions, row["neuron"] - 1 if "neuron" in row else slice(None)] = True
        return mask

    def replace(self, site: Site, row: dict[str, Any], values: Tensor) -> Edits:
        return {site: lambda own: torch.where(self.mask(row, own), values, own)}

    def patch(self, name: str, rows: list[dict[str, Any]], source: int) -> Intervention:
        """All these rows' parts at once."""

        def edits(runs: list[Activations]) -> Edits:
            def edit(site: Site, own: Tensor) -> Tensor:
                masks = torch.stack([self.mask(row, own) for row in rows if row["layer"] == site[1]])
                return torch.where(masks.any(0), runs[source][site], own)

            sites = {(name, row["layer"]) for row in rows}
            return {site: functools.partial(edit, site) for site in sites}

        return edits

    def attribution(self, name: str, row: dict[str, Any], side: int, objective: str) -> Tensor:
        """The objective's slope under RelP's rules, on the way from a part's own value to the other run's."""
        site, share = (name, row["layer"]), torch.zeros((), requires_grad=True)

        def edits(runs: list[Activations]) -> Edits:
            return {site: lambda own: own + share * self.mask(row, own) * (runs[1 - side][site] - own)}

        with relevance_rules(self.hooked.model):
            return torch.autograd.grad(self.score(side, objective, edits), share)[0]

    def path(self, row: dict[str, Any], side: int) -> Intervention:
        """Wang et al.'s path patching, with the feed-forward blocks held too."""
        sender = sender_site(row)

        def direct(runs: list[Activations]) -> Edits:
            outputs = [site for site in runs[side] if site[0] in ("head_outputs", "feed_forward_output")]
            held: Edits = {site: lambda _, site=site: runs[side][site] for site in outputs}
            return held | self.replace(sender, row, runs[1 - side][sender])

        def onward(runs: list[Activations]) -> Edits:
            head, letter = row["receiver"].split(".")
            layer, number = (int(index) + 1 for index in head[1:].split("H"))
            receiver = ({"q": "queries", "k": "keys", "v": "values"}[letter], layer)
            arriving = self.hooked.run(self.prompts[side], direct(runs))[1][receiver]
            return self.replace(receiver, {"head": number}, arriving)

        return direct if row["receiver"] == "logits" else onward

    def lens(self, row: dict[str, Any], objective: str) -> Tensor:
        """The last layer's output is overwritten with an earlier one's, moved to the read-out."""
        site, last = ("residual", row["layer"]), ("residual", len(self.hooked.layers))
        index = self.spans[row["span"]][-1] if "span" in row else row.get("position", 0) - 1

        def edits(runs: list[Activations]) -> Edits:
            stream = runs[CLEAN][site]
            return {last: lambda _: stream if index < 0 else stream[index].expand_as(stream)}

        return self.score(CLEAN, objective, edits)

    def direct_share(self, row: dict[str, Any]) -> Tensor:
        """Follows one part's output through every later norm, each with the scale that it had."""
        hooked, layer, at = self.hooked, row["layer"], self.readouts[0]
        model, inputs = hooked.model, {}
        keep = [
            module.register_forward_pre_hook(lambda module, x: inputs.update({module: x and x[0]}))
            for module in model.modules()
        ]
        seen = hooked.run(self.prompts[CLEAN])[1]
        for handle in keep:
            handle.remove()
        if "head" in row:
            vector = seen["head_results", layer][row["head"] - 1, at]
        elif "neuron" in row:
            neuron = row["neuron"] - 1
            vector = seen["neurons", layer][at, neuron] * matrix(hooked.parts(layer)[2])[neuron]
        else:
            vector = seen[sender_site(row)][at]

        def through(norm: Any, vector: Tensor) -> Tensor:
            stream, (epsilon, gain) = inputs[norm][0, at], epsilon_and_gain(norm)
            if isinstance(norm, torch.nn.LayerNorm):
                stream, vector = stream - stream.mean(), vector - vector.mean()
            return gain * vector / (stream.square().mean() + epsilon).sqrt()

        def through_head(dense: Any, activation: Any, norm: Any, vector: Tensor) -> Tensor:
            before = dense(inputs[dense])[0, at]
            return through(norm, dense.weight @ vector * activation(before) / before)

        if ("head" in row or "neuron" in row) and (norm := hooked.output_norms(layer)["neuron" in row]):
            vector = through(norm, vector)
        if self.is_causal:
            vector = through(hooked.final_norm, vector)
        elif hooked.family == "modernbert":
            head = model.head
            vector = through_head(head.dense, head.act, head.norm, through(hooked.final_norm, vector))
        else:
            norms = [
                norm
                for each in hooked.layers
                for norm in (each.attention.output.LayerNorm, each.output.LayerNorm)
            ]
            passed = 2 * layer - 2 if "head" in row else max(2 * layer - 1, 0)
            vector = functools.reduce(lambda vector, norm: through(norm, vector), norms[passed:], vector)
            head = model.cls.predictions.transform
            vector = through_head(head.dense, head.transform_act_fn, head.LayerNorm, vector)
        [[correct]], [[incorrect]] = self.answers
        last = model.get_output_embeddings()
        table = last.weight
        if cap := getattr(model.config, "final_logit_softcapping", None):
            before = last(inputs[last])[0, at, :, None]
            table = table * cap * (before / cap).tanh() / before
        return (table[correct] - table[incorrect]) @ vector


def sender_site(row: dict[str, Any]) -> Site:
    name = "head_outputs" if "head" in row else "feed_forward_output" if row["layer"] else "residual"
    return name, row["layer"]
