"""No wait is endless, start-up and Ctrl-C included."""

import functools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.distributed as dist
from ranks import Pool
from small_model import SmallModel, compile_plan, stall_gpu

import tpo


def check_absence(what):
    group = tpo.Group(dist.new_group(), device="cpu", deadline_s=0.2)
    plan = compile_plan(group)
    if group.rank == 0:
        for _ in range(2):  # The error is sticky.
            with pytest.raises(tpo.PeerError, match=r"waited (0\.2 s|200 ms) for the other"):
                tpo.Executable(plan, group) if what == "start-up" else group.exchange_rows(1)
    dist.barrier()
    group.reset(dist.new_group())
    dist.barrier()
    assert group.exchange_rows(group.rank) == [0, 1]
    group.close()


@pytest.mark.parametrize("what", ["start-up", "gather"])
def test_the_deadline_holds_before_the_first_call(two_ranks, what):
    two_ranks.run(check_absence, what)


def test_the_deadline_holds_for_an_all_gather_that_has_no_limit():
    release = threading.Event()
    members = tpo.Ranks(0, 2, lambda _: release.wait())
    with tpo.Group(members, device="cpu", deadline_s=0.1) as group:
        with pytest.raises(tpo.PeerError, match="in start-up, rank 0 waited 100 ms for the other"):
            tpo.Executable(compile_plan(group), group)
        group.reset()
        with pytest.raises(tpo.PeerError, match=r"waited 0\.1 s for the others in an all-gather"):
            group.exchange_rows(1)
    release.set()


def press_ctrl_c(after_s=0.5):
    threading.Timer(after_s, os.kill, (os.getpid(), signal.SIGINT)).start()


def check_interrupt(place):
    """The deadline is so far off that the pool would report a hang."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    group = tpo.Group(dist.new_group(), device="cpu", deadline_s=3600)
    wait = functools.partial(tpo.Executable, compile_plan(group), group)
    if place != "start-up":
        wait = SmallModel(group).launch
        wait()
    if group.rank == 0:
        press_ctrl_c()
        # A backward pass on a GPU waits on another thread than the one that takes signals.
        with ThreadPoolExecutor(1) as threads, pytest.raises(KeyboardInterrupt):
            threads.submit(wait).result() if place == "thread" else wait()
        with pytest.raises(tpo.PeerError, match="rank 0 was interrupted"):
            group.check()
    dist.barrier()
    group.close()


@pytest.mark.parametrize("place", ["start-up", "launch", "thread"])
def test_ctrl_c_ends_a_wait_on_the_host(place):
    with Pool(2) as pool:
        pool.run(check_interrupt, place)


def check_interrupt_before_the_wait():
    """As between two launches of a backward pass, whose thread takes no signals."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    group = tpo.Group(dist.new_group(), device="cpu", deadline_s=3600)
    launch = SmallModel(group).launch
    for is_taken in (True, False):
        launch()
        if group.rank == 0:
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        if is_taken:  # The main thread goes on, so the signal is spent.
            time.sleep(group.rank)
            launch()
        elif group.rank == 0:
            with ThreadPoolExecutor(1) as threads:
                assert "rank 0 was interrupted" in str(threads.submit(launch).exception())
    dist.barrier()
    group.close()


def test_ctrl_c_counts_until_the_main_thread_goes_on():
    with Pool(2) as pool:
        pool.run(check_interrupt_before_the_wait)


def check_interrupt_on_gpu():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tpo.Group(device="cuda", deadline_s=3600) as group:
        model = SmallModel(group)
        model.launch()
        stall_gpu(4 * group.rank)
        (logits,) = model.launch()
        if group.rank == 0:
            press_ctrl_c()
            with pytest.raises(KeyboardInterrupt):
                logits.cpu()
        with pytest.raises(tpo.PeerError, match="the GPU of rank 0 was interrupted"):
            group.synchronize()


@pytest.mark.gpu
def test_ctrl_c_ends_a_wait_on_the_gpu(two_ranks):
    two_ranks.run(check_interrupt_on_gpu)


def check_own_handler():
    presses = []
    previous = signal.signal(signal.SIGINT, lambda *_: presses.append(1))
    with tpo.Group(device="cpu") as group:
        model = SmallModel(group)
        model.launch()
        press_ctrl_c(0.3) if group.rank == 0 else time.sleep(1.2)
        assert model.launch()[0].isfinite().all()
        if group.rank == 0:
            press_ctrl_c(0.3)
            press_ctrl_c(0.6)
            with pytest.raises(tpo.PeerError, match="rank 0 was interrupted"):
                model.launch()
            assert len(presses) >= 2
        dist.barrier()
    signal.signal(signal.SIGINT, previous)


def test_a_handler_of_the_programs_own_keeps_the_group_until_a_second_ctrl_c(two_ranks):
    two_ranks.run(check_own_handler)
