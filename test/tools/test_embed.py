"""The installed shared library, and the C and C++ examples against it."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from building import ROOT, cached, output_of
from running import BIN_DIR, Device

TPO_UNSUPPORTED = 3
# Puts itself in the place of nvtxRangePushA, which is entry 9 of NVTX's core module.
NVTX_TOOL = rb"""
#include <stdio.h>
struct Callbacks { size_t size; int (*getTable)(int module, void ****table, unsigned *size); };
static int push(const char *name) { return printf("range %s\n", name) < 0; }
int InitializeInjectionNvtx2(struct Callbacks *(*getExports)(unsigned)) {
  void ***table;
  unsigned size;
  getExports(1)->getTable(1, &table, &size);
  *table[9] = push;
  return 1;
}
"""
PROBE_CUDA = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
library.tpo_last_error.restype = ctypes.c_char_p
print(library.tpo_device_probe(1), library.tpo_last_error().decode())
"""


def compile_layers(folder: Path, tp: int, dtype: str = "f32") -> Path:
    plan = folder / f"tp{tp}.json"
    options = ["--tp", str(tp), "--layers", "2", "--dtype", dtype, "--max-tokens", "256"]
    output_of(BIN_DIR / "tpo", "compile", ROOT / "examples" / "tiny-qwen3", *options, "-o", plan)
    return plan


def serve(programs: Path, plan: Path, device: str) -> tuple[str, list[float]]:
    printed = output_of(programs / "tpo-engine-example", plan, device)
    return printed, [float(size) for size in re.findall(r"rms (\S+)", printed)]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", BIN_DIR.parent, "--component", "runtime", "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def library(prefix: Path) -> Path:
    (found,) = prefix.glob("**/libtpo-runtime.so.0")
    return found


def test_zero_weights_leave_the_input_as_it_was(tmp_path: Path) -> None:
    printed = output_of(BIN_DIR / "tpo-embed-example", compile_layers(tmp_path, tp=2))
    assert sorted(printed.splitlines()) == [
        "rank 0: 24 rows, 0 values changed",
        "rank 1: 24 rows, 0 values changed",
    ]


def test_an_engine_found_by_cmake_gives_one_result_at_any_tp(prefix: Path, tmp_path: Path) -> None:
    compiler = f"-DCMAKE_CXX_COMPILER={cached('CMAKE_CXX_COMPILER')}"
    source = ROOT / "examples" / "engine"
    output_of("cmake", "-GNinja", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", compiler)
    output_of("cmake", "--build", tmp_path)

    _, alone = serve(tmp_path, compile_layers(tmp_path, tp=1), "cpu")
    printed, together = serve(tmp_path, compile_layers(tmp_path, tp=4), "cpu")
    assert printed.startswith("transport: peer memory (shared memory); sent ")
    assert len(set(alone)) > 2
    assert together == pytest.approx(alone, rel=1e-5)


def test_the_engine_runs_bf16_on_either_device(device: Device, tmp_path: Path) -> None:
    _, exact = serve(BIN_DIR, compile_layers(tmp_path, tp=1), "cpu")
    printed, rounded = serve(BIN_DIR, compile_layers(tmp_path, 2, "bf16"), device.name)
    assert ("CUDA IPC" in printed) == (device.name == "cuda")
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=3e-2)


@pytest.mark.parametrize(("example", "arguments"), [("embed", []), ("engine", ["cpu"])])
def test_the_examples_refuse_other_plans(
    example: str, arguments: list[str], tmp_path: Path
) -> None:
    command = [BIN_DIR / f"tpo-{example}-example", compile_layers(tmp_path, 2, "f16"), *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*--dtype \w+ --layers 2\n", result.stderr)


@pytest.mark.gpu
def test_a_profiler_hears_of_each_launch_and_region(tmp_path: Path) -> None:
    profiler = tmp_path / "profiler.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", profiler], input=NVTX_TOOL, check=True
    )
    plan = compile_layers(tmp_path, 1, "bf16")
    command = [BIN_DIR / "tpo-engine-example", plan, "cuda"]
    ranges = re.findall("range (.*)", output_of(*command, NVTX_INJECTION64_PATH=str(profiler)))
    assert {"tpo forward", "region1", "attention0"} <= set(ranges)


def test_the_library_exports_the_header_and_nothing_else(prefix: Path, library: Path) -> None:
    header = prefix / "include" / "tpo" / "tpo.h"
    strictly = ["-std=c99", "-pedantic-errors", "-Wall", "-Werror", "-xc"]
    output_of(cached("CMAKE_C_COMPILER"), *strictly, "-fsyntax-only", header)

    declared = set(re.findall(r"^\w[\w ]*[ *](tpo_\w+)\(", header.read_text(), re.MULTILINE))
    symbols = output_of(cached("CMAKE_NM"), "--dynamic", "--defined-only", library).splitlines()
    exported = {line.split()[2] for line in symbols if line.split()[1] != "A"}
    assert exported == {f"{name}@@TPO_0" for name in declared}

    major, minor, patch = map(int, library.resolve().name.split(".")[-3:])
    assert ctypes.CDLL(str(library)).tpo_version() == major * 10000 + minor * 100 + patch


def test_the_library_loads_without_nvidias(library: Path) -> None:
    loaded = output_of("ldd", library)
    assert "libc.so" in loaded
    assert not re.search(r"libcu|libnv|libnccl", loaded)


@pytest.mark.parametrize(
    ("version", "cause"),
    [
        (12080, "the NVIDIA driver is for CUDA 12.8, but tpo needs CUDA 13.0; install driver 580"),
        # This one gets as far as the CUDA module, which must load, and must be able to throw.
        (13000, "there is no usable GPU ("),
    ],
)
def test_a_driver_that_will_not_do(version: int, cause: str, library: Path, tmp_path: Path) -> None:
    if cached("TPO_HAS_CUDA") != "ON":
        pytest.skip("this build has no CUDA executor")
    source = tmp_path / "driver.c"
    source.write_text(f"int cuDriverGetVersion(int *v) {{ *v = {version}; return 0; }}")
    driver = tmp_path / "libcuda.so.1"
    output_of(cached("CMAKE_C_COMPILER"), "-shared", "-fPIC", source, "-o", driver)
    search = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    printed = output_of(sys.executable, "-c", PROBE_CUDA, library, LD_LIBRARY_PATH=search)
    assert printed.startswith(f"{TPO_UNSUPPORTED} {cause}")
    assert "no driver was found" not in printed
