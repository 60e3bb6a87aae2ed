"""Draws the curve in docs/results.md: python -m benchmarks.learning_curve IMAGE RUN_FOLDER..."""

import sys
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sqlverdict_train.run_folder.layout import RunFolder
from sqlverdict_train.run_folder.storage import read_jsonl

WINDOW = 6


def _matches(folder: RunFolder) -> list[float]:
    steps = [row["sql/match"] for row in read_jsonl(folder.metrics) if row["stage"] == "grpo"]
    return [fmean(steps[end - WINDOW : end]) for end in range(WINDOW, len(steps) + 1)]


def draw(image: Path, folders: list[RunFolder]) -> None:
    curves = {f"seed {folder.recipe.seed}": _matches(folder) for folder in folders}
    mean = [fmean(shares) for shares in zip(*curves.values(), strict=True)]
    steps = range(WINDOW, WINDOW + len(mean))
    figure = Figure(figsize=(6.4, 2.8), layout="constrained")
    axes = figure.subplots()
    for label, shares in curves.items():
        axes.plot(steps, shares, linewidth=1, alpha=0.6, label=label)
    axes.plot(steps, mean, color="black", linewidth=2.2, label="mean")
    axes.set(xlabel="GRPO step", ylabel=f"Samples right (last {WINDOW} steps)", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(image, dpi=120)


if __name__ == "__main__":
    draw(Path(sys.argv[1]), [RunFolder(Path(path)) for path in sys.argv[2:]])
