"""Rewrites the bundled samples in place."""

import argparse
from pathlib import Path

from data.generator.files import sample_files

REPOSITORY = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m data.generator", description="Write db/shop.sql and data/shop/*.jsonl."
    )
    parser.add_argument(
        "--out", type=Path, default=REPOSITORY, help="folder to write under (the repository)"
    )
    out: Path = parser.parse_args().out
    for name, text in sample_files().items():
        path = out / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # Bytes, so that neither the locale nor the platform's line ending gets a say.
        path.write_bytes(text.encode())
        print(f"{path}: {len(text.splitlines())} lines")


if __name__ == "__main__":
    main()
