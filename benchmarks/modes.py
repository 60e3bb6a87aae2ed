"""What each comparison mode gives the 16 published Spider systems."""

from pathlib import Path

from benchmarks.report import print_table
from benchmarks.spider_data import by_system, spider_folder
from sqlverdict import Verifier
from sqlverdict.tasks.scoring import tally
from sqlverdict.verdict import CompareMode


def run(_scratch: Path) -> None:
    accuracy: dict[str, list[str]] = {}
    with Verifier(spider_folder() / "database") as verifier:
        for mode in CompareMode:
            published = mode in (CompareMode.BIRD, CompareMode.SPIDER)
            for system, items in by_system(cut_at_tab=published).items():
                counts = tally(verifier.reward(items, compare=mode).results)
                accuracy.setdefault(system, []).append(
                    f"{100 * counts.matches / counts.scored:.1f}"
                )
    print_table(
        ["System", *(f"`{mode}`" for mode in CompareMode)],
        [(system, *figures) for system, figures in accuracy.items()],
    )
