"""`cmake --install` and the CPack archive, used from outside the checkout."""

import json
import subprocess
from pathlib import Path

import pytest
from building import BUILD_DIR, ROOT, cached, output_of
from running import tiny_config


def install(folder: Path) -> Path:
    for component in ["runtime", "tools"]:
        output_of("cmake", "--install", BUILD_DIR, "--component", component, "--prefix", folder)
    return folder


def unpack_archive(folder: Path) -> Path:
    config = BUILD_DIR / "CPackConfig.cmake"
    output_of(cached("CMAKE_CPACK_COMMAND"), "--config", config, "-B", folder)
    (archive,) = folder.glob("tpo-*-linux-*.tar.gz")
    output_of("tar", "-xf", archive, "-C", folder)
    return folder / archive.name.removesuffix(".tar.gz")


@pytest.mark.parametrize("make_prefix", [install, unpack_archive])
def test_a_package_runs_the_main_job(make_prefix, tmp_path, monkeypatch):
    prefix = make_prefix(tmp_path / "package").rename(tmp_path / "moved since")
    monkeypatch.chdir(tmp_path)

    def report_of(program: str, arguments: str):
        return json.loads(output_of(prefix / "bin" / program, *arguments.split(), "--json"))

    job = "qwen3-32b --cluster h200 --gpus 8 --tp 8 --seq 4096 --mbs 1 --gbs 8"
    assert report_of("tpo", f"advise {job}")["step_ms"] > 0
    Path("config.json").write_text(json.dumps(tiny_config()))
    report_of("tpo", "compile config.json --tp 4 --cluster l20 --max-tokens 256 -o plan.json")
    report = report_of("tpo-run", "plan.json --lengths 7,100,41 --check")
    assert report["tokens"] == 148
    assert 0 < report["max_relative_error"] < 2e-2

    for name in ["tpo/tpo.h", "libtpo-runtime.so.0", "tpoConfig.cmake", "tpo-selftest"]:
        assert list(prefix.glob(f"**/{name}"))
    # Nothing may lead back to the checkout, which is still there to be found.
    for path in [*prefix.glob("bin/*"), *prefix.glob("lib*/*.so*")]:
        assert str(ROOT) not in output_of(cached("CMAKE_READELF"), "--dynamic", path)
        for data in ["clusters", "stacks"]:
            assert bytes(ROOT / data) not in path.read_bytes()
    assert not [path for path in prefix.glob("**/*.cmake") if str(ROOT) in path.read_text()]


def test_another_cuda_release_is_refused_by_name(tmp_path):
    toolkit = tmp_path / "cuda"
    for name in ["bin/nvcc", "include/cuda_runtime.h", "lib64/libcudart.so"]:
        (toolkit / name).parent.mkdir(parents=True)
        (toolkit / name).touch(mode=0o755)
    (toolkit / "bin/nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, V12.6.85'\n")
    options = [
        f"-DCMAKE_{each}_COMPILER={cached(f'CMAKE_{each}_COMPILER')}" for each in ("C", "CXX")
    ]
    options += ["-GNinja", "-DTPO_CUDA=ON", f"-DCUDAToolkit_ROOT={toolkit}"]
    command = ["cmake", ROOT / "runtime", "-B", tmp_path / "build", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert (
        f"{toolkit}/bin/nvcc is CUDA 12.6.85, but tpo needs CUDA 12.8, 12.9 or 13; set "
        "CUDAToolkit_ROOT to one of those" in " ".join(result.stderr.split())
    )
