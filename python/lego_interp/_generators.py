"""Keeping the user's random numbers as they would have been without a training run."""

import torch


class Generators:
    """The state of torch's generators, on the CPU and on each GPU.

    Training on a GPU seeds them all before each dropout mask, which is what makes a run resumable.
    """

    def __init__(self) -> None:
        self.save()

    def save(self) -> None:
        self._seed = torch.initial_seed()
        self._cpu = torch.get_rng_state()
        # Until CUDA has started, torch holds the user's seed back, and applies it then.
        has_started = torch.cuda.is_initialized()
        self._gpus = torch.cuda.get_rng_state_all() if has_started else []

    def restore(self) -> None:
        """Does nothing unless they were seeded anew, so that another thread's draws are never rewound."""
        if torch.initial_seed() != self._seed:
            torch.set_rng_state(self._cpu)
            torch.cuda.set_rng_state_all(self._gpus)
