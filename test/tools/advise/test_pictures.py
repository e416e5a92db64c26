"""The HTML report and the Chrome traces."""

import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from advising import ask
from running import Device, Json, call, compile_plan, tiny_config

JOB = "--cluster h100-sxm --gpus 8 --seq 4096 --mbs 2 --gbs 16"
AWKWARD_NAME = "<img src=x onerror=\"document.title='run'\">&amp;'\\"
BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser", "chrome"]
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS)), None)


class Page(HTMLParser):
    """Each element's attributes, and the text that follows its start tag."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.elements: list[Json] = []
        self.feed(source)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.elements.append({"tag": tag, "text": "", **dict(attrs)})

    def handle_data(self, data: str) -> None:
        if self.elements:
            self.elements[-1]["text"] += data

    def all(self, tag: str, key: str = "text") -> list[str]:
        return [each[key].strip() for each in self.elements if each["tag"] == tag]


def read_events(trace: Path, phase: str) -> list[Json]:
    return [each for each in json.loads(trace.read_text())["traceEvents"] if each["ph"] == phase]


def hides_a_transfer(spans: list[Json]) -> bool:
    gemms = [span for span in spans if span["name"] == "gemm"]
    transfers = [span for span in spans if span["name"] in ("send", "collective")]
    return any(
        g["ts"] < t["ts"] + t["dur"] / 2 < g["ts"] + g["dur"] for t in transfers for g in gemms
    )


@pytest.fixture(scope="module")
def awkward(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the report and the trace of a model whose name looks like markup."""
    folder = tmp_path_factory.mktemp("pictures")
    model = folder / f"{AWKWARD_NAME}.json"
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64}
    model.write_text(json.dumps(tiny_config("llama", head_dim=128, **sizes)))
    ask(
        f"advise {JOB} --tp 4",
        model,
        "--html",
        folder / "report.html",
        "--trace",
        folder / "trace.json",
    )
    return folder


def test_report_needs_no_other_file(awkward: Path) -> None:
    elements = Page((awkward / "report.html").read_text()).elements
    assert not [each for each in elements if each["tag"] == "script" or {"src", "href"} & set(each)]


@pytest.mark.skipif(CHROMIUM is None, reason="this machine has no Chromium")
def test_chromium_shows_the_charts_and_keeps_names_as_text(awkward: Path) -> None:
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={awkward / 'profile'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [str(CHROMIUM), *flags, (awkward / "report.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, timeout=120).stdout)
    assert page.all("h1") == [f"{AWKWARD_NAME} on 8 x h100-sxm"]
    assert page.all("title")[0] == f"tpo: {AWKWARD_NAME} on 8 x h100-sxm"
    assert page.all("img") == []
    assert page.all("svg", "aria-label") == [
        "Timeline of one layer",
        "Gain against tokens",
        "Time by kind",
        "Memory by kind",
    ]


@pytest.mark.parametrize(
    ("model", "flags", "charts"), [("llama-3-8b", "--tp 1", 3), ("gpt-oss-20b", "--tp 2 --ep 4", 4)]
)
def test_report_agrees_with_the_json(tmp_path: Path, model: str, flags: str, charts: int) -> None:
    answer = ask(f"advise {model} {JOB} {flags}", "--html", tmp_path / "report.html")
    source = (tmp_path / "report.html").read_text()
    page = Page(source)
    assert len(page.all("svg")) == charts
    assert f"{answer['peak_memory_gib']:.1f} GiB" in page.all("text")
    assert ("tpo&apos;s gain cannot be had today" in source) != answer["tpo_executable"]


@pytest.mark.parametrize("flags", ["--seq 3000", "--mbs 8 --recompute full", "--mode prefill"])
def test_the_timeline_and_the_chart_show_one_gain(tmp_path: Path, flags: str) -> None:
    answer = ask(f"advise llama-3-70b {JOB} --tp 8 {flags}", "--html", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    labels = "\n".join(page.all("text"))
    gains = re.findall(r"^(\S+)\n[\d.,]+ .?s, (\S+%)$", labels, re.MULTILINE)
    assert [method for method, _ in gains] == ["userbuffers", "async-tp", "tpo"]
    for method, gain in gains:
        assert f"{method} at {answer['mbs'] * answer['seq']:,} tokens: {gain}" in page.all("title")


def test_trace_compares_overlap_with_none(awkward: Path) -> None:
    names = read_events(awkward / "trace.json", "M")
    processes = {e["args"]["name"]: e["pid"] for e in names if e["name"] == "process_name"}
    spans = read_events(awkward / "trace.json", "X")
    for method, is_hidden in [("off", False), ("tpo", True)]:
        process = processes[f"overlap {method}: one layer of {AWKWARD_NAME} (simulated)"]
        own = [span for span in spans if span["pid"] == process]
        assert hides_a_transfer(own) == is_hidden
        # A copy that waits for a GEMM is not drawn as running.
        longest = max(span["dur"] for span in own if span["name"] == "weight_grad")
        assert all(span["dur"] < longest / 4 for span in own if span["name"] == "copy")


def test_measured_trace_has_the_simulated_steps(tmp_path: Path, device: Device) -> None:
    plan = compile_plan(tmp_path, tiny_config(num_hidden_layers=1), tp=2, dtype="bf16")
    traces = [tmp_path / "measured.json", tmp_path / "simulated.json"]
    device.expect_correct(plan, [[30], [600]], "--trace", traces[0])
    assert call("tpo", "simulate", plan, "--tokens", 600, "--trace", traces[1]).returncode == 0

    def steps(trace: Path, rank: int) -> list[tuple[int, str, str]]:
        own = [event for event in read_events(trace, "X") if event["pid"] == rank]
        return sorted((event["tid"], event["cat"], event["name"]) for event in own)

    assert steps(traces[0], 0) == steps(traces[0], 1) == steps(traces[1], 0)
    names = [e["args"]["name"] for e in read_events(traces[1], "M") if e["name"] == "process_name"]
    assert names == ["every rank (simulated)"]
    spans = read_events(traces[0], "X")
    assert min(span["ts"] for span in spans) == 0
    assert all(span["dur"] > 0 for span in spans if span["name"] == "gemm")


def test_measured_trace_does_not_replace_the_plan(tmp_path: Path) -> None:
    plan = compile_plan(tmp_path, tiny_config(num_hidden_layers=1), tp=1, dtype="f32")
    result = call("tpo-run", plan, "--lengths", 3, "--trace", plan)
    assert result.returncode == 1
    assert (
        result.stderr == f"error: --trace would overwrite the input '{plan}'; choose another path\n"
    )
