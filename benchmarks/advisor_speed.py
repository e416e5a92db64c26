"""Times `tpo advise` and `tpo search` on large jobs. Exits with 1 if one misses its target."""

import sys
import time

import programs

LLAMA = "llama-3.1-405b --cluster h100-sxm --seq 8192"
ADVISE = f"advise {LLAMA} --gpus 16384 --tp 8 --pp 16 --vpp 7 --mbs 1 --gbs 2048"
SEARCH = "search --gpus 1024 --gbs 2048 --json"
TARGET_SECONDS = {
    ADVISE: 1,
    f"{ADVISE} --overlap tpo": 1,
    f"{SEARCH} {LLAMA}": 10,
    f"{SEARCH} {LLAMA} --overlap tpo": 10,
    f"{SEARCH} deepseek-v3 --cluster h200 --seq 4096": 10,
    f"{SEARCH} qwen3-30b-a3b --cluster b200 --seq 32768 --overlap userbuffers": 10,
}
RUNS = 3


def seconds_for(command: str) -> float:
    start = time.perf_counter()
    programs.run(programs.find("tpo"), *command.split())
    return time.perf_counter() - start


def main() -> int:
    misses = 0
    for command, target in TARGET_SECONDS.items():
        seconds = min(seconds_for(command) for _ in range(RUNS))
        misses += seconds >= target
        print(
            f"{seconds:5.2f} s, {'under' if seconds < target else 'OVER'} {target} s: tpo {command}"
        )
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
