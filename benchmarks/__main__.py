import argparse
import os
import platform
import sys
import tempfile
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.report import CheckFailedError

# Imported when they run, since only some need the peers of the `bench` extra.
BENCHMARKS = {
    "spider": "spider:run",
    "big-shop": "big_shop:run",
    "scaling": "scaling:run",
    "soak": "soak:run",
    "hard-inputs": "hard_inputs:run",
    "modes": "modes:run",
    "audit": "audit:run",
    "variant-rates": "variants:rates",
    "variant-cost": "variants:cost",
    "schema-only": "schema_only:run",
    "postgres": "postgres:speed",
    "postgres-memory": "postgres:memory",
    "postgres-variants": "postgres_variants:rates",
    "voting": "voting:run",
    "values": "values:run",
    "shrinking": "shrinking:run",
    "import": "importing:run",
    "generate": "generating:run",
    "grpo-step": "grpo_step:run",
    "memory": "memory:run",
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description="Keep the machine idle.")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; by default all")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {unknown.pop()}")
    packages = f"apsw {version('apsw')}"
    with suppress(PackageNotFoundError):
        packages += f", skyrl-gym {version('skyrl-gym')}"
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {packages}")
    for name in names:
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="sqlverdict-benchmark-") as scratch:
            try:
                resolve_name(f"benchmarks.{BENCHMARKS[name]}")(Path(scratch))
            except CheckFailedError as error:
                sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
