"""Adapts the optional libraries that a program has imported, whether before `tpo.shard` or after.

Each of them asks a model for attributes before it wraps or trains it, so a sharded model calls
`install` then.
"""

import importlib
import sys
import threading

#: By a module of the library's, the one of tpo's whose `install` adapts it.
_pending = {"peft.peft_model": "tpo.models._peft", "trl.trainer.base_trainer": "tpo.trainer._trl"}
_lock = threading.RLock()


def install() -> None:
    if not any(map(sys.modules.__contains__, tuple(_pending))):
        return
    with _lock:
        for library in [each for each in _pending if each in sys.modules]:
            importlib.import_module(_pending[library]).install()
            del _pending[library]
