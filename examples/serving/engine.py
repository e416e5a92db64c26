"""The serving loop of one rank. Every rank adds the same requests, and takes the same steps."""

from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch

import tpo

from .cache import FEATURES, PagedCache
from .native import NativeAttention
from .scheduler import Chunk, Limits, Request, Scheduler
from .weights import lend

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


class Engine:
    def __init__(
        self,
        config: Any,
        parameters: Mapping[str, torch.Tensor],
        group: tpo.Group,
        limits: Limits,
        *,
        uses_graphs: bool = False,
        attention_library: Path | None = None,
    ) -> None:
        dtype = next(iter(parameters.values())).dtype
        plan = tpo.compile(
            config.to_dict(),
            tp=group.size,
            dtype=next(name for name, known in DTYPES.items() if known == dtype),
            max_tokens=limits.step_tokens,
            sequence_parallel=False,
        )
        if limits.length > plan.max_positions:
            raise ValueError(
                f"the model has {plan.max_positions} positions, not {limits.length}; "
                "lower the length"
            )
        self.group, self.vocabulary_size = group, config.vocab_size
        self.executable = tpo.Executable(plan, group)
        self.weights = lend(self.executable, parameters)
        self.scheduler = Scheduler(limits)
        self.cache = PagedCache(self.executable, limits, dtype)
        if attention_library:
            self.attention = NativeAttention(attention_library, self.executable, self.cache)
        else:
            self.executable.set_attention(self.cache.attend, features=FEATURES)

        most = min(limits.sequences, limits.step_tokens)
        self.vocabulary = self.executable.signature.outputs[0].parts[0]
        self.token_ids = torch.zeros(limits.step_tokens, dtype=torch.int32, device=group.device)
        self.logits = torch.empty(most, self.vocabulary.columns, dtype=dtype, device=group.device)
        #: How many steps were "prefill", "decode" or "mixed", and how many of them "replayed".
        self.counts: Counter[str] = Counter()
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        if uses_graphs:
            for bucket in sorted({most, *(2**power for power in range(most.bit_length()))})[::-1]:
                self._capture(bucket)

    def add(self, request: Request) -> None:
        """At any time between steps."""
        for token in request.prompt:
            if not 0 <= token < self.vocabulary_size:
                raise ValueError(
                    f"token {token} is not in the vocabulary of {self.vocabulary_size}"
                )
        self.scheduler.add(request)

    def step(self) -> bool:
        """Returns False if there was nothing to do."""
        chunks = self.scheduler.next_step()
        if not chunks:
            return False
        requests = [chunk.request for chunk in chunks if chunk.is_last]
        for request, token in zip(requests, self._choose(self.run(chunks)), strict=True):
            self.scheduler.append(request, token)
        return True

    def run(self, chunks: Sequence[Chunk]) -> torch.Tensor:
        """This rank's columns of the logits, with a row for each chunk that `is_last`."""
        lengths = [len(chunk.tokens) for chunk in chunks]
        ends = zip(accumulate(lengths), chunks, strict=True)
        rows = [end - 1 for end, chunk in ends if chunk.is_last]
        positions = [chunk.first_position for chunk in chunks]
        batch = tpo.Batch(lengths, first_positions=positions, logit_rows=rows)
        ids = tuple(token for chunk in chunks for token in chunk.tokens)
        self.token_ids[: batch.tokens] = torch.tensor(ids)
        tag = 0, hash(ids)  # The ranks compare it, since tpo cannot read ids on a GPU.
        self.cache.describe(chunks)

        kind = "decode" if max(lengths) == 1 else "mixed" if min(lengths) == 1 else "prefill"
        self.counts[kind] += 1
        if kind == "decode" and self.graphs:
            bucket = min(size for size in self.graphs if size >= batch.tokens)
            self.executable.prepare_replay(bucket, batch, tag=tag)
            self.graphs[bucket].replay()
            self.counts["replayed"] += 1
        else:
            self._launch(batch, tag)
        return self.logits[: len(rows)]

    def close(self) -> None:
        self.graphs.clear()  # They must go before the executable.
        self.executable.close()

    def _launch(self, batch: tpo.Batch, tag: tuple[int, int] | None = None) -> None:
        inputs, logits = self.token_ids[: batch.tokens], self.logits[: len(batch.logit_rows or ())]
        self.executable.launch(batch, [inputs], self.weights, [logits], tag=tag)

    def _capture(self, bucket: int) -> None:
        """The largest comes first, so that the others fit in its memory."""
        batch = tpo.Batch([1] * bucket, logit_rows=range(bucket))
        self.cache.describe([])
        self._launch(batch)  # PyTorch prepares some kernels on first use, which a capture forbids.
        pool = self.graphs[max(self.graphs)].pool() if self.graphs else None
        self.graphs[bucket] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graphs[bucket], pool):
            self._launch(batch)

    def _choose(self, logits: torch.Tensor) -> list[int]:
        """Greedy. Each rank offers the best token of its part of the vocabulary."""
        self.group.synchronize()
        if len(logits) == 0:
            return []
        scores, columns = logits.max(dim=1)
        offer = array("d", scores.tolist() + (columns + self.vocabulary.first_column).tolist())
        offers = [array("d", each) for each in self.group.all_gather(offer.tobytes())]
        scores, tokens = torch.tensor(offers, dtype=torch.float64).chunk(2, dim=1)
        if scores.isnan().any():
            raise FloatingPointError("the logits hold NaN; check the weights, or use a wider type")
        return [int(token) for token in tokens.gather(0, scores.argmax(dim=0, keepdim=True))[0]]
