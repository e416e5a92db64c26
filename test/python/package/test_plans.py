"""tpo.compile, its cache, and the report."""

import fcntl
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from running import SLOW_CLUSTER, call, tiny_config

import tpo

OPTIONS = {"tp": 2, "layers": 1, "max_tokens": 64, "strategy": "serial"}


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """The compiler's runs, with an empty cache."""
    commands, run = [], subprocess.run

    def record(command, **keywords):
        commands.append(command)
        return run(command, **keywords)

    monkeypatch.setenv("TPO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(subprocess, "run", record)
    return commands


def test_callers_at_once_compile_once(compilations):
    with ThreadPoolExecutor(4) as threads:
        plans = list(threads.map(lambda _: tpo.compile(tiny_config(), **OPTIONS), range(4)))
    assert len(compilations) == 1
    assert len({plan.text for plan in plans}) == 1
    assert pickle.loads(pickle.dumps(plans[0])).summary == plans[1].summary
    assert tpo.cache_folder().stat().st_mode & 0o077 == 0


def test_a_changed_file_or_option_compiles_again(compilations, tmp_path):
    config, cluster = tmp_path / "config.json", tmp_path / "cluster.yaml"
    config.write_text(json.dumps(tiny_config()))
    cluster.write_text(SLOW_CLUSTER)

    def count(**changes):
        tpo.compile(tmp_path, cluster=cluster, **OPTIONS | changes)
        return len(compilations)

    assert [count(), count(), count(max_tokens=65)] == [1, 1, 2]
    config.write_text(json.dumps(tiny_config(hidden_size=32)))
    assert count() == 3
    cluster.write_text(SLOW_CLUSTER.replace("0.1", "0.2"))
    assert count() == 4


def test_a_damaged_or_unusable_cache_only_costs_time(compilations, monkeypatch):
    expected = tpo.compile(tiny_config(), **OPTIONS).text
    (entry,) = (each for each in tpo.cache_folder().iterdir() if not each.suffix)
    entry.write_bytes(entry.read_bytes().replace(b"serial", b"cereal"))
    assert tpo.compile(tiny_config(), **OPTIONS).text == expected
    monkeypatch.setenv("TPO_CACHE_DIR", os.devnull)
    assert tpo.compile(tiny_config(), **OPTIONS).text == expected
    assert len(compilations) == 3


def test_a_holder_of_the_lock_that_has_stopped_is_not_waited_for(compilations):
    expected = tpo.compile(tiny_config(), **OPTIONS).text
    (entry,) = tpo.cache_folder().iterdir()
    entry.unlink()
    with entry.with_suffix(".lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert tpo.compile(tiny_config(), deadline_s=0.2, **OPTIONS).text == expected
    assert list(tpo.cache_folder().iterdir()) == [entry]
    tpo.compile(tiny_config(), **OPTIONS)
    assert len(compilations) == 2


@pytest.mark.parametrize(("count", "size", "kept"), [(4, 100 << 20, 2), (2100, 0, 1997)])
def test_the_cache_keeps_the_plans_that_were_used_last(compilations, count, size, kept):
    tpo.compile(tiny_config(), **OPTIONS)
    folder = tpo.cache_folder()
    others = [folder / f"{number:064x}" for number in range(count)]
    for age, path in enumerate([*folder.iterdir(), folder / "notes.txt", *others]):
        path.touch()
        os.truncate(path, path.stat().st_size or size)
        os.utime(path, (age, age))
    tpo.compile(tiny_config(), **OPTIONS)
    tpo.compile(tiny_config(), **OPTIONS | {"max_tokens": 65})
    assert [each for each in others if each.exists()] == others[-kept:]
    assert (folder / "notes.txt").exists()
    tpo.compile(tiny_config(), **OPTIONS)
    assert len(compilations) == 2


def test_the_profile_follows_the_gpu():
    assert tpo.compile(tiny_config(), gpu="NVIDIA L40S", **OPTIONS).summary["cluster"] == "l40s"
    for _ in range(2):  # The second comes from the cache.
        with pytest.warns(UserWarning, match="no built-in profile is for Voodoo 3"):
            tpo.compile(tiny_config(), gpu="Voodoo 3", **OPTIONS)


def test_refusals(tmp_path):
    with pytest.raises(tpo.CompileError, match=r"^8 attention heads cannot be split over tp=3"):
        tpo.compile(tiny_config(), tp=3)
    with pytest.raises(
        tpo.CompileError,
        match=r"^there is no option max_token; see the flags in tpo compile --help$",
    ):
        tpo.compile(tiny_config(), tp=2, max_token=8)
    with pytest.raises(tpo.PlanError, match="No such file"):
        tpo.Plan.load(tmp_path / "absent.json")
    with pytest.raises(tpo.PlanError):
        tpo.Plan(b"{}")


def test_the_report_says_what_is_overlapped_and_why_the_rest_is_not():
    plan = tpo.compile("qwen3-32b", tp=8, layers=2, max_tokens=8192)
    few, many = (tpo.report(plan, tokens).choices[1] for tokens in (1, 8192))
    assert few.region == many.region == "between attentions"
    assert few.collectives == ("reduce-scatter", "all-gather") * 2
    assert (few.is_overlapped, many.is_overlapped) == (False, True)
    assert many.hidden_share > 0.5
    assert many.reason.startswith("hides ")
    assert f"not overlapped  {few.strategy:<9}  {few.reason}" in str(tpo.report(plan))


def test_the_report_gives_each_count_one_program():
    plan = tpo.compile("llama-3-70b", tp=8, cluster="b200")
    assert "blocks flow through attention at " in str(tpo.report(plan))
    for tokens, flows in [(1, False), (4096, True)]:
        assert {each.is_flowing for each in tpo.report(plan, tokens).choices} == {flows}


def test_the_version_is_the_compilers():
    assert tpo.__version__ in call("tpo", "--version").stdout


def test_the_runtime_stays_loaded_for_the_threads_of_a_group_that_outlives_python():
    program = """
import pathlib
from tpo import _capi
_capi.ffi.dlclose(_capi._load())
assert "libtpo-runtime" in pathlib.Path("/proc/self/maps").read_text()
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
