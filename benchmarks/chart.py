"""Draws hidden share against tokens from the results of benchmarks/gpu."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

from figures import hidden_share

COLORS = {"pipelined": "#0072b2", "fused": "#d55e00", "direct": "#009e73"}
MODELS = {"qwen3-32b": "Qwen3-32B", "llama-3-70b": "Llama-3-70B"}
LINES = {"nominal": "o-", "harsh": "o:"}
TICKS = (1024, 2048, 4096, 8192, 16384)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    results = json.loads(options.results.read_text())

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tpo"})
    figure, panels = plt.subplots(1, len(MODELS), figsize=(9, 3.6), sharey=True, layout="tight")
    for panel, (model, title) in zip(panels, MODELS.items(), strict=True):
        for link, line in LINES.items():
            rows = [
                row
                for row in results["whole_layers"]
                if (row["model"], row["tp"], row["mode"], row["link"]) == (model, 8, "infer", link)
                and row["tokens"] >= TICKS[0]
            ]
            for strategy, color in COLORS.items():
                shares = [100 * hidden_share(row, strategy) for row in rows]
                tokens = [row["tokens"] for row in rows]
                panel.plot(tokens, shares, line, color=color, label=f"{strategy}, {link}")
        panel.set(title=title, xscale="log", xlabel="tokens", ylim=(0, 115))
        panel.set_xticks(TICKS, [f"{tick:,}" for tick in TICKS])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("communication hidden, %")
    panels[-1].legend(loc="lower right")
    figure.suptitle(f"One layer at TP8, NVLink timing emulated on one {results['gpu']}")
    figure.savefig(options.picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
