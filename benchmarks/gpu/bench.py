"""Make random models and inputs, and time calls on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np
import tokenizers
import torch

from tolka.checkpoint import Checkpoint

In = TypeVar("In")
Out = TypeVar("Out")
_WARM_UP_RUNS = 3
"""Both engines compile in the first run, and build their graphs in a later one."""


@dataclass(frozen=True)
class Timing(Generic[In, Out]):
    seconds: float
    inputs: In
    output: Out
    """Of the last timed run."""


@dataclass
class Bench:
    backend: str
    device: str
    """PyTorch's."""
    folder: Path
    rounds: int
    tiny: bool
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def size(self, real: int, tiny: int) -> int:
        return tiny if self.tiny else real

    def make(self, kind: Any, config: Any, dtype: str) -> Any:
        torch.manual_seed(0)
        with torch.device(self.device):
            model = kind.from_config(config, dtype=getattr(torch, dtype))
        return model.eval().requires_grad_(False)

    def save(self, model: Any, last: Sequence[str] = ()) -> None:
        """With the tokens `t0`, `t1` and so on, up to the `last` ones."""
        model.save_pretrained(self.folder)
        tokens = [*(f"t{i}" for i in range(model.config.vocab_size - len(last))), *last]
        words = {token: i for i, token in enumerate(tokens)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="t3"))
        tokenizer.save(str(self.folder / "tokenizer.json"))

    def load(
        self, kind: Any, compute_type: str, checkpoint: Checkpoint | None = None, **options: int
    ) -> Any:
        source = checkpoint or self.folder
        return kind(source, "auto", backend=self.backend, compute_type=compute_type, **options)

    def ids(self, model: Any, count: int, length: int) -> Any:
        ids = self.random.integers(4, model.config.vocab_size, (count, length))
        return torch.tensor(ids, device=self.device)

    def time(self, make_inputs: Callable[[], In], call: Callable[[In], Out]) -> Timing[In, Out]:
        """The median. Each run has new inputs, so that no cache of prefixes can help."""
        times, warm_ups = [], self.size(_WARM_UP_RUNS, 0)
        for _ in range(warm_ups + self.rounds):
            inputs = make_inputs()
            self._synchronize()
            started = perf_counter()
            output = call(inputs)
            self._synchronize()
            times.append(perf_counter() - started)
        return Timing(median(times[warm_ups:]), inputs, output)

    def bandwidth(self) -> float:
        """The bytes that a large copy reads and writes each second."""
        source = torch.empty(self.size(2**30, 2**16), dtype=torch.uint8, device=self.device)
        target, copies = torch.empty_like(source), 10
        timing = self.time(lambda: source, lambda x: [target.copy_(x) for _ in range(copies)])
        return 2 * copies * len(source) / timing.seconds

    def _synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
