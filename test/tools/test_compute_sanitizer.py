"""The CUDA executor under NVIDIA's compute-sanitizer, with every rank running."""

import shutil
import subprocess
from pathlib import Path

import pytest
from running import BIN_DIR, compile_model, tiny_config

SANITIZER = shutil.which("compute-sanitizer")
MLP = Path(__file__).parents[2] / "examples" / "mlp.mlir"
pytestmark = pytest.mark.gpu


def expect_clean(tool: str, plan: Path, *flags: str) -> None:
    if not SANITIZER:
        pytest.skip("compute-sanitizer is not on PATH")
    # The libraries' kernels are not ours to check, and would take most of the time.
    options = [f"--tool={tool}", "--error-exitcode=9", "--kernel-name", "kns=tpo"]
    run = [BIN_DIR / "tpo-run", plan, "--device=cuda", "--deadline-ms=60000", "--check", *flags]
    done = subprocess.run([SANITIZER, *options, *run], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ERROR SUMMARY: 0 errors" in done.stdout


@pytest.mark.parametrize("tool", ["memcheck", "synccheck"])
def test_a_training_step(tmp_path: Path, tool: str) -> None:
    flags = "--tp 2 --dtype f16 --mode train --strategy pipelined --max-tokens 256"
    expect_clean(tool, compile_model(tmp_path, tiny_config(), flags), "--lengths=150,1,37")


@pytest.mark.parametrize("blocks", ["1", "1, 2, 1"])
def test_fused_kernels(tmp_path: Path, blocks: str) -> None:
    schedule = f"#tpo.schedule<fused, up_to = 2048, blocks = [{blocks}]>"
    model = tmp_path / "model.mlir"
    model.write_text(
        MLP.read_text().replace(") {\n", f") attributes {{tpo.schedules = [{schedule}]}} {{\n")
    )
    plan = compile_model(tmp_path, model, "--tp 2 --max-tokens 2048 --cluster h100-sxm")
    assert "joins_previous" in plan.read_text()
    expect_clean("memcheck", plan, "--lengths=1500,1,37", "--shards=1001,537")
