"""Strategies against the same losses in plain PyTorch, and a strategy that is a Python class."""

import copy
import dataclasses
import json
import os
import signal
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lego_interp as li
import torch
import torch.nn.functional as F
import transformers
from tiny_models import Case

EXPERIENCES = [
    [("a b", " c"), ("d e f g", " h i"), ("b", " a d e")],
    [("x y z", " w"), ("q", " r s"), ("m n o p q", " t"), ("z z", " y")],
]
EPOCHS, RATE = 3, 0.05
LEGO = {
    "model": {"layers": 2, "width": 16, "dropout": 0.1},
    "train": {"epochs": 1, "epoch_steps": 4, "batch": 8},
    "task": {"train_chains": 40, "test_chains": 4},
    "record": {"inputs": 4, "capture": False},
}
#: The variable that makes `Rehearsal` fail. As an attribute, it would make it another strategy.
FAULT = "LEGO_INTERP_TEST_FAULT"


class StayClose(li.Strategy):
    def __init__(self, weight: float = 2.0) -> None:
        self.weight = weight
        self.old: dict[str, torch.Tensor] = {}

    def end_experience(self, step: li.Step) -> None:
        self.old = {name: tensor.detach().clone() for name, tensor in step.parameters.items()}

    def loss(self, step: li.Step) -> Any:
        return self.weight * sum(
            (step.parameters[name] - old).square().sum() for name, old in self.old.items()
        )


class Distil(StayClose):
    """LwF, written by a user."""

    def loss(self, step: li.Step) -> Any:
        return divergence(step.logits_of(step.examples, self.old) / 2, step.logits / 2) if self.old else None


class Rehearsal(StayClose):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[li.Example] = []

    def batch(self, step: li.Step) -> list[li.Example]:
        if os.environ.get(FAULT) == f"raise {step.step}":
            raise ZeroDivisionError
        self.seen.append(step.examples[0])
        return [*step.examples, step.random.choice(self.seen)]

    def begin_experience(self, step: li.Step) -> None:
        with torch.no_grad():
            for tensor in step.parameters.values():
                tensor += 0.01 * torch.randn(tensor.shape, generator=step.generator)


class Interrupt(li.Observer):
    def __init__(self, at: int) -> None:
        self.at = at

    def step(self, moment: Any) -> None:
        if moment.step == self.at:
            signal.raise_signal(signal.SIGINT)


def divergence(old: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    return F.kl_div(own.log_softmax(-1), old.log_softmax(-1), reduction="batchmean", log_target=True)


def files(folder: Path) -> dict[Path, bytes]:
    found = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder): path.read_bytes() for path in found}


class Strategies(Case):
    def setUp(self) -> None:
        super().setUp()
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore", li.ResultWarning)
        self.tiny = self.make("GPT2LMHeadModel", spread=0.1)
        text = ""
        for number, pairs in enumerate(EXPERIENCES):
            rows = [json.dumps({"prompt": prompt, "answer": answer}) for prompt, answer in pairs]
            (self.folder / f"{number}.jsonl").write_text("\n".join(rows))
            text += f'[[experience]]\nname = "e{number}"\ntrain = "{number}.jsonl"\ntest = "{number}.jsonl"\n'
        (self.folder / "text.toml").write_text(text)

    def on_text(self, name: str, strategy: Any, **keywords: Any) -> Path:
        """Every step has the whole experience, so its order does not matter."""
        train = {"optimizer": "sgd", "lr": RATE, "epochs": EPOCHS, "batch": 4, "warmup_steps": 0, "clip": 0}
        settings = {"train": train, "record.capture": False}
        out, config, init = self.folder / name, self.folder / "text.toml", self.tiny.folder
        li.train(
            out, config=config, init=init, settings=settings, strategy=strategy, progress=False, **keywords
        )
        return out

    def on_lego(self, name: str, strategy: Any, **keywords: Any) -> Path:
        li.train(self.folder / name, settings=LEGO, strategy=strategy, progress=False, threads=1, **keywords)
        return self.folder / name

    def outputs(
        self, model: Any, pairs: list[tuple[str, str]]
    ) -> tuple[torch.Tensor, torch.Tensor, list[torch.Tensor]]:
        """Logits, targets, and attention as `[layer, head, query, key]`. Each example runs alone."""
        logits, targets, patterns = [], [], []
        for prompt, answer in pairs:
            start, ids = (
                len(self.tiny.tokenizer.encode(prompt)),
                torch.tensor(self.tiny.tokenizer.encode(prompt + answer)),
            )
            output = model(ids[None], output_attentions=True)
            logits.append(output.logits[0, start - 1 : -1])
            targets.append(ids[start:])
            patterns.append(torch.cat(output.attentions))
        return torch.cat(logits), torch.cat(targets), patterns

    def in_pytorch(self, added_loss: Callable[[Any, Any], Any]) -> Any:
        model, old = copy.deepcopy(self.tiny.model).requires_grad_(), None
        optimizer = torch.optim.SGD(model.parameters(), RATE)
        for pairs in EXPERIENCES:
            for _ in range(EPOCHS):
                optimizer.zero_grad()
                (
                    F.cross_entropy(*self.outputs(model, pairs)[:2]) + (added_loss(old, model) if old else 0)
                ).backward()
                optimizer.step()
            old = copy.deepcopy(model)
        return model

    def test_each_added_loss_gives_the_weights_of_plain_pytorch(self) -> None:
        def squares(old: Any, own: Any) -> list[torch.Tensor]:
            return [
                (now - then.detach()).square()
                for then, now in zip(old.parameters(), own.parameters(), strict=True)
            ]

        def lwf(old: Any, own: Any) -> torch.Tensor:
            return divergence(
                self.outputs(old, EXPERIENCES[1])[0].detach() / 2, self.outputs(own, EXPERIENCES[1])[0] / 2
            )

        def attention(old: Any, own: Any) -> torch.Tensor:
            pairs = zip(
                self.outputs(old, EXPERIENCES[1])[2], self.outputs(own, EXPERIENCES[1])[2], strict=True
            )
            rows = [
                (p.detach() * ((p.detach() + 1e-30) / (q + 1e-30)).log()).sum(-1).flatten() for p, q in pairs
            ]
            return 10 * torch.cat(rows).mean()

        def ewc(old: Any, own: Any) -> Any:
            losses = [F.cross_entropy(*self.outputs(old, [pair])[:2]) for pair in EXPERIENCES[0]]
            slopes = [
                torch.cat([one.flatten() for one in torch.autograd.grad(loss, list(old.parameters()))])
                for loss in losses
            ]
            fisher = torch.stack(slopes).square().sum(0)
            return (
                0.01 / 2 * (fisher / fisher.mean()) @ torch.cat([one.flatten() for one in squares(old, own)])
            )

        def distance(one: Any, other: Any) -> float:
            return max(float(square.detach().max()) for square in squares(one, other)) ** 0.5

        plain = self.in_pytorch(lambda *_: 0)
        base = (self.folder / "text.toml").read_text()
        cases: list[tuple[Any, str, Any]] = [
            (StayClose, "", lambda old, own: 2 * sum(square.sum() for square in squares(old, own))),
            (Distil(), "", lwf),
            ("lwf", "weight = 1", lwf),
            ("attention", "weight = 10", attention),
            ("ewc", "weight = 0.01", ewc),
        ]
        for index, (strategy, keys, added_loss) in enumerate(cases):
            with self.subTest(strategy):
                (self.folder / "text.toml").write_text(f"{base}[strategy]\n{keys}")
                run, expected = self.on_text(f"run{index}", strategy), self.in_pytorch(added_loss)
                found = transformers.GPT2LMHeadModel.from_pretrained(run / f"step-{2 * EPOCHS}")
                self.assertLess(distance(found, expected), 2e-6)
                self.assertGreater(distance(plain, expected), 2e-4)

    def test_a_class_resumes_exactly_after_ctrl_c_and_after_its_own_exception(self) -> None:
        self.addCleanup(os.environ.pop, FAULT, None)
        # A process that a shell started in the background ignores SIGINT.
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, usual)
        strategy = Rehearsal()
        for train in (self.on_text, self.on_lego):
            straight, broken = train(f"straight-{train.__name__}", strategy), f"broken-{train.__name__}"
            for at in (2, 4):
                with self.assertRaises(KeyboardInterrupt):
                    train(broken, strategy, resume=True, observer=Interrupt(at))
            os.environ[FAULT] = "raise 5"
            with self.assertRaises(ZeroDivisionError):
                train(broken, strategy, resume=True)
            del os.environ[FAULT]
            with self.assertRaisesRegex(li.UsageError, "custom strategy `Rehearsal-"):
                li.train(self.folder / broken, resume=True)
            with self.assertRaisesRegex(li.Error, "strategy.custom"):
                train(broken, StayClose(), resume=True)
            self.assertEqual(files(train(broken, strategy, resume=True)), files(straight))
        self.assertEqual(strategy.seen, [])

    def test_a_class_that_changes_nothing_leaves_lego_as_it_is(self) -> None:
        class Idle(li.Strategy):
            def batch(self, step: li.Step) -> list[li.Example]:
                return [dataclasses.replace(example) for example in step.examples]

            def loss(self, step: li.Step) -> torch.Tensor:
                return 0 * F.cross_entropy(step.logits, step.targets)

        class Shrink(li.Strategy):
            def end_experience(self, step: li.Step) -> None:
                for tensor in step.parameters.values():
                    tensor.detach().mul_(0.5)

        plain, idle, *others = (
            (self.on_lego(f"run{index}", strategy) / "step-12/model.safetensors").read_bytes()
            for index, strategy in enumerate([None, Idle, StayClose, Shrink])
        )
        self.assertEqual(idle, plain)
        self.assertNotIn(plain, others)

    def test_a_mistake_in_a_class_is_named(self) -> None:
        def having(**members: Any) -> Any:
            return type("Mine", (li.Strategy,), members)()

        unsaved = StayClose()
        unsaved.old = {"path": Path()}  # type: ignore[dict-item]
        cases = [
            (having(los=lambda *_: 0), "would change nothing"),
            (having(loss=lambda _, step: step.logits.sum().detach()), "has no gradient"),
            (having(loss=lambda _, step: step.logits), "sum or its mean"),
            (having(batch=lambda *_: []), "is empty"),
            (having(batch=lambda *_: ["text"]), "Example objects"),
            (having(batch=lambda *_: [li.Example([1, 2], [0], [-100])]), "count from 0"),
            (having(batch=lambda *_: [li.Example([1, 2], [2], [1])]), "read-outs within"),
            (having(batch=lambda *_: [li.Example([1, 999], [0], [1])]), "another model"),
            (
                having(loss=lambda _, step: step.logits_of(step.examples, {"x": torch.ones(1)})),
                "no trained parameter",
            ),
            (unsaved, "holds pathlib"),
            (object(), "subclass of lego_interp.Strategy"),
            ("custom", "subclass lego_interp.Strategy"),
        ]
        for index, (strategy, words) in enumerate(cases):
            with self.subTest(words), self.assertRaisesRegex(li.UsageError, words):
                self.on_text(f"run{index}", strategy)
