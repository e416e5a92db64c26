"""Ranks as real processes on this machine, joined by torch.distributed over loopback."""

import datetime
import faulthandler
import multiprocessing
import os
import tempfile
import traceback
from multiprocessing import connection

import torch
import torch.distributed as dist

TIMEOUT_S = 240

# Forks share one import of PyTorch. But with a GPU, importing starts CUDA, which no fork survives.
_context = multiprocessing.get_context("spawn" if torch.cuda.device_count() else "forkserver")
_preloaded = ["pytest", "torch", "torch._dynamo"]


def preload(*modules):
    """Has forked ranks start with these imported. Call it while a test module is imported."""
    _preloaded.extend(modules)


class Pool:
    """`run` calls a module-level function on every rank. A failure ends the processes, and the
    next `run` starts others. All ranks use the first GPU."""

    def __init__(self, size, backend="gloo", environment=None):
        self.size, self.backend, self.environment = size, backend, environment or {}
        self.processes, self.pipes, self.folder = [], [], None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def run(self, function, *arguments, dying=()):
        """Each rank's result. The ranks in `dying` are expected to end instead, and give None."""
        if not self.processes:
            self._start()
        results, waiting = [None] * self.size, dict(zip(self.pipes, range(self.size), strict=True))
        try:
            for pipe in self.pipes:
                pipe.send((function, arguments))
            while waiting:
                ready = connection.wait(list(waiting), TIMEOUT_S)
                assert ready, f"ranks {list(waiting.values())} hang"
                for pipe in ready:
                    rank = waiting.pop(pipe)
                    results[rank] = self._receive(rank, rank in dying)
        except BaseException:
            self.close()
            raise
        if dying:
            self.close()
        return results

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()
        if self.folder:
            self.folder.cleanup()
        self.processes, self.pipes, self.folder = [], [], None

    def _receive(self, rank, is_dying):
        try:
            failure, result = self.pipes[rank].recv()
        except EOFError:
            self.processes[rank].join()
            assert is_dying, f"rank {rank} ended with {self.processes[rank].exitcode}"
            return None
        assert not failure, f"on rank {rank}:\n{failure}"
        return result

    def _start(self):
        _context.set_forkserver_preload(_preloaded)
        self.folder = tempfile.TemporaryDirectory()
        for rank in range(self.size):
            environment = {**os.environ, **self.environment}
            if self.backend == "nccl":  # It refuses two ranks of one host on one GPU.
                environment["NCCL_HOSTID"] = f"rank{rank}"
            ours, theirs = _context.Pipe()
            arguments = theirs, rank, self.size, self.backend, self.folder.name, environment
            self.processes.append(_context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()


def _serve(pipe, rank, size, backend, folder, environment):
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    os.environ.update(NCCL_IB_DISABLE="1")
    faulthandler.enable()
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=TIMEOUT_S)
    dist.init_process_group(backend, f"file://{folder}/store", timeout, size, rank)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((None, function(*arguments)))
        except BaseException:
            pipe.send((traceback.format_exc(), None))
