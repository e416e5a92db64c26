"""The package as a user gets it: installed by pip, and run by torchrun outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from running import BIN_DIR

ROOT = Path(__file__).parents[3]
TOOLS_PYTHON = BIN_DIR.parent / "venv" / "bin" / "python"


def run(*command, folder, **variables):
    environment = {name: each for name, each in os.environ.items() if name != "TPO_BIN_DIR"}
    environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment |= {name: str(each) for name, each in variables.items()}
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Installs from a repository of the working tree, with the programs that are already built."""
    if not TOOLS_PYTHON.exists():
        pytest.skip("packaging needs the build folder that scripts/test makes")
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in ("python", "scripts"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", *arguments, folder=source)
    pip = TOOLS_PYTHON, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"
    run(
        *pip,
        "--target",
        target,
        f"git+file://{source}",
        folder=target,
        TPO_WHEEL_FROM=BIN_DIR.parent,
    )
    shutil.rmtree(source)
    return target


def test_the_programs_compile_and_run_with_a_built_in_profile(site, tmp_path):
    flags = "--tp 2 --layers 1 --max-tokens 64 --cluster l40s -o plan.json".split()  # noqa: SIM905
    run(site / "bin" / "tpo", "compile", "qwen3-0.6b", *flags, folder=tmp_path, PYTHONPATH=site)
    command = site / "bin" / "tpo-run", "plan.json", "--lengths=7,9", "--check", "--json"
    assert '"passed": true' in run(*command, folder=tmp_path, PYTHONPATH=site)
    assert (site / "tpo" / "py.typed").exists()


def test_the_compiler_and_the_runtime_need_no_pytorch(site, tmp_path):
    script = (
        "import tpo; plan = tpo.compile('qwen3-0.6b', tp=2, layers=1, strategy='serial');"
        "print(plan.tp, open('/proc/self/maps').read())"
    )
    output = run(TOOLS_PYTHON, "-c", script, folder=tmp_path, PYTHONPATH=site)
    assert output.startswith("2 ")
    assert str(site / "tpo" / "_native" / "lib") in output
    assert not re.search("libtorch|libcu|libnccl", output)


def test_the_example_fine_tunes_gpt2_under_torchrun(site, tmp_path):
    import huggingface_hub
    import torch
    import transformers

    files = ["config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
    try:
        model = huggingface_hub.snapshot_download("openai-community/gpt2", allow_patterns=files)
    except OSError as error:
        pytest.skip(f"cannot download GPT-2: {error}")
    paragraphs = ["Each rank holds a slice of every weight.", "No batch is padded, however short."]
    (tmp_path / "text.txt").write_text("\n\n".join(paragraphs))
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    sequences = [torch.tensor([ids]) for ids in tokenizer(paragraphs).input_ids]
    tokens = sum(each.numel() for each in sequences)

    output = run(
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
        *(ROOT / "examples" / "finetune.py", model, "text.txt", f"--max-tokens={tokens}"),
        *("--steps=2", "--learning-rate=1e-4", "--output=tuned"),
        folder=tmp_path,
        PYTHONPATH=site,
    )

    @torch.no_grad()
    def loss_of(folder):
        whole = transformers.AutoModelForCausalLM.from_pretrained(folder)
        count = tokens - len(sequences)
        return float(sum(whole(x, labels=x, num_items_in_batch=count).loss for x in sequences))

    first, second = map(float, re.findall(rf"step \d: loss (\S+) on {tokens} tokens", output))
    assert first == pytest.approx(loss_of(model), rel=0.02 if torch.cuda.is_available() else 1e-4)
    assert loss_of(tmp_path / "tuned") < second < first
    assert "all-gather" in output
    shutil.rmtree(tmp_path / "tuned")
