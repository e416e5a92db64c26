"""Results on disk, by key. The cache only saves time, so no failure of it is an error."""

import contextlib
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_DIGEST_BYTES = 64


def cache_folder() -> Path:
    """Where plans are kept: TPO_CACHE_DIR, or tpo/plans in the user's cache folder."""
    if chosen := os.environ.get("TPO_CACHE_DIR"):
        return Path(chosen)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home) / "tpo" / "plans"


def cached(key: bytes, make: Callable[[], bytes]) -> bytes:
    """Of the processes that ask for one key at once, only the first calls `make`."""
    path = cache_folder() / _digest(key).decode()
    if (content := _read(path)) is not None:
        return content
    with _locked(path.with_suffix(".lock")):
        if (content := _read(path)) is None:
            content = make()
            with contextlib.suppress(OSError):
                _write(path, content)
    return content


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if stored[:_DIGEST_BYTES] == _digest(content) else None


def _write(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(_digest(content) + content)
        draft.replace(path)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX)
        yield
