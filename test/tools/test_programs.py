"""What all the programs have in common, and the language server."""

import json
import re
import resource
import subprocess
from pathlib import Path

import pytest
from running import BIN_DIR, call, report_of

MLP = Path(__file__).parents[2] / "examples" / "mlp.mlir"
PROGRAMS = ["tpo", "tpo-lsp-server", "tpo-opt", "tpo-run", "tpo-selftest", "tpo-translate"]
# Only a build with CUDA has these.
PROGRAMS += [name for name in ["tpo-bench", "tpo-profile"] if (BIN_DIR / name).exists()]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "plan.json"
    assert call("tpo", "compile", MLP, "--tp=2", "--max-tokens=1k", "-o", path).returncode == 0
    return path


def failure_of(command, **options):
    program, *arguments = command.split()
    result = subprocess.run(
        [BIN_DIR / program, *arguments], stderr=subprocess.PIPE, text=True, check=False, **options
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("program", PROGRAMS)
def test_version(program):
    result = call(program, "--version")
    assert result.returncode == 0
    assert re.fullmatch(r"tpo \d+\.\d+\.\d+\n", result.stdout)


def test_k_is_1024(plan):
    assert json.loads(plan.read_text())["max_tokens"] == 1024
    simulated = report_of(call("tpo", "simulate", plan, "--tokens=1K,7", "--json"))
    assert [result["tokens"] for result in simulated["results"]] == [1024, 7]
    ran = report_of(call("tpo-run", plan, "--lengths=1k", "--shards=1k,0", "--json"))
    assert ran["tokens"] == 1024
    assert " max_tokens 2048 " in call("tpo-opt", MLP, "--tpo-pipeline=tp=2 max-tokens=2k").stdout


@pytest.mark.parametrize(
    "command",
    [
        *(f"{program} {flag}" for program in PROGRAMS for flag in ["--help", "--version"]),
        "tpo simulate {plan} --tokens 8",
        "tpo-opt {graph}",
        "tpo-run {plan} --lengths 8",
        "tpo-translate --import-hf-config qwen3-0.6b",
    ],
)
def test_full_output_is_one_line_of_error(command, plan):
    with Path("/dev/full").open("w") as full:
        line = failure_of(command.format(plan=plan, graph=MLP), stdout=full)
    assert line.startswith("error: cannot write the ")


@pytest.mark.parametrize("command", ["tpo-opt", "tpo compile --tp 2"])
def test_write_past_the_size_limit_keeps_the_old_file(command, tmp_path):
    output = tmp_path / "output"
    output.write_text("precious")
    line = failure_of(
        f"{command} {MLP} -o {output}",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert line == f"error: cannot write '{output}': File too large; choose another path"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def diagnostics_of(text):
    document = {"uri": "file:///graph.mlir", "languageId": "mlir", "version": 1, "text": text}
    messages = [
        {"id": 0, "method": "initialize", "params": {"capabilities": {}}},
        {"method": "textDocument/didOpen", "params": {"textDocument": document}},
        {"id": 1, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = [json.dumps({"jsonrpc": "2.0", **message}) for message in messages]
    requests = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    output = subprocess.check_output(
        [BIN_DIR / "tpo-lsp-server"], input=requests.encode(), timeout=60
    )
    replies = [json.loads(body) for body in re.split(rb"Content-Length: \d+", output)[1:]]
    (published,) = [reply["params"] for reply in replies if "method" in reply]
    return [diagnostic["message"] for diagnostic in published["diagnostics"]]


def test_language_server_knows_both_dialects():
    assert diagnostics_of(MLP.read_text()) == []
    schedule = call("tpo-opt", MLP, "--tpo-pipeline=tp=2 max-tokens=64").stdout
    assert diagnostics_of(schedule) == []
    assert diagnostics_of(schedule.replace("up_to 64", "up_to 63")) == [
        "'sched.function' op serves up to 63 tokens, but the plan takes 64"
    ]
