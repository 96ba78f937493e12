"""Measure Tenure beside onnxruntime. The exit status is 1 if any figure misses its target."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.workloads import THREADS, WORKLOADS, overall
from tenure.cli.failure import CommandError

RESULTS = Path(__file__).with_name("results.json")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        action="append",
        choices=CASES,
        metavar="NAME",
        help="run this case, and keep the saved figures of the others; repeatable (%(choices)s)",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="check that the benchmarks work, with too few runs to trust or save their times",
    )
    arguments = parser.parse_args()

    os.environ["TENURE_CACHE_DIR"] = ""  # loads are timed, and only "first-answers" wants it
    saved, misses = {} if arguments.quick or not arguments.only else report.read(RESULTS), 0
    for case in arguments.only or CASES:
        print(case, flush=True)
        saved[case] = list(CASES[case](quick=arguments.quick))
        measured = {case: saved[case]}
        if case in WORKLOADS and saved.keys() >= WORKLOADS.keys():
            saved["overall"] = measured["overall"] = [overall(saved)]
        print(*(f"  {figure}" for figure in saved[case]), sep="\n", flush=True)
        misses += sum(figure.missed for figure in saved[case])
        if arguments.quick:
            continue
        if arguments.only:
            report.update(RESULTS, measured)
        else:
            report.write(RESULTS, saved, THREADS)
    if not arguments.only:
        print(*saved["overall"])
        misses += saved["overall"][0].missed
    print(f"Targets missed: {misses}")
    return 1 if misses else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(f"error: {error}")
