"""Continuous batching: which tokens of which requests make up the next step."""

from collections import deque
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Limits:
    step_tokens: int = 256
    """A longer prompt is read in chunks."""
    sequences: int = 64
    length: int = 1024
    """Of a prompt and its answer together."""
    pages: int = 1024
    page_tokens: int = 16

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise ValueError(f"{name} is {value}; it must be at least 1")

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_tokens)


@dataclass(eq=False)
class Request:
    prompt: list[int]
    new_tokens: int
    stop_tokens: frozenset[int] = frozenset()
    answer: list[int] = field(default_factory=list)
    pages: list[int] = field(default_factory=list)
    cached: int = 0
    """How many tokens have their keys and values in `pages`."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer)

    @property
    def is_done(self) -> bool:
        return len(self.answer) == self.new_tokens or bool(self.stop_tokens & {*self.answer[-1:]})


@dataclass(frozen=True)
class Chunk:
    """Consecutive tokens of one request. To decode is to run a chunk of one."""

    request: Request
    first_position: int
    tokens: list[int]
    is_last: bool
    """Its last token's logits choose the request's next token."""


class Scheduler:
    """Serves the oldest requests first. It is deterministic, so every rank runs its own copy."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self.free_pages = list(range(limits.pages))
        self.evictions = 0

    def add(self, request: Request) -> None:
        limits, length = self.limits, len(request.prompt) + request.new_tokens
        if not request.prompt or request.new_tokens < 1:
            raise ValueError(
                "a request needs a prompt of at least one token, and asks for one more"
            )
        if length > min(limits.length, limits.pages * limits.page_tokens):
            raise ValueError(
                f"{len(request.prompt)} tokens and {request.new_tokens} new ones do not fit a "
                f"length of {limits.length} in {limits.pages} pages of {limits.page_tokens}; "
                "shorten the request, or raise those limits"
            )
        self.waiting.append(request)

    def next_step(self) -> list[Chunk]:
        """Chunks of one token come first. There are none once all requests are done."""
        chunks: list[Chunk] = []
        room, evictions = self.limits.step_tokens, self.evictions
        while room > 0:
            if len(chunks) == len(self.running) and (
                self.evictions > evictions or not self._admit()
            ):
                break
            request = self.running[len(chunks)]
            first, end = request.cached, min(request.length, request.cached + room)
            missing = self.limits.pages_for(end) - len(request.pages)
            if missing > len(self.free_pages):
                self._evict_youngest()
                continue
            request.pages += [self.free_pages.pop() for _ in range(missing)]
            tokens = (request.prompt + request.answer)[first:end]
            chunks.append(Chunk(request, first, tokens, is_last=end == request.length))
            request.cached, room = end, room - len(tokens)
        return sorted(chunks, key=lambda chunk: len(chunk.tokens) > 1)

    def append(self, request: Request, token: int) -> None:
        request.answer.append(token)
        if request.is_done:
            self._release(request)

    def _admit(self) -> bool:
        if not self.waiting or len(self.running) == self.limits.sequences:
            return False
        if self.limits.pages_for(self.waiting[0].length) > len(self.free_pages):
            return False
        self.running.append(self.waiting.popleft())
        return True

    def _evict_youngest(self) -> None:
        """It will read its prompt again, and its answer so far."""
        self.waiting.appendleft(self.running[-1])
        self._release(self.running[-1])
        self.evictions += 1

    def _release(self, request: Request) -> None:
        self.running.remove(request)
        self.free_pages += request.pages
        request.pages, request.cached = [], 0
