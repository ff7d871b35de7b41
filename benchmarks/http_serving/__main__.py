"""Load `ncf serve` with wrk, on 100,000 users and 50,000 items. It needs Linux."""

import argparse
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.http_serving.exports import build_exports
from benchmarks.http_serving.latency import measure_latency, measure_startup
from benchmarks.http_serving.memory import measure_memory_growth, measure_worker_memory
from benchmarks.http_serving.swaps import measure_swaps
from benchmarks.http_serving.throughput import compare_throughput
from benchmarks.http_serving.workload import CORE_COUNT, Workload

# Each function takes the workload and the parsed options.
SECTIONS: dict[str, Callable[[Workload, argparse.Namespace], None]] = {
    "peers": lambda workload, options: compare_throughput(workload, options.peer_python),
    "latency": lambda workload, _: measure_latency(workload),
    "swaps": lambda workload, _: measure_swaps(workload),
    "workers": lambda workload, _: measure_worker_memory(workload),
    "startup": lambda workload, _: measure_startup(workload),
    "growth": lambda workload, options: measure_memory_growth(workload, options.requests),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument(
        "--exports",
        type=Path,
        default=user_cache_path("ncf") / "http-serving",
        help="the directory in which the exports are built once, and then reused",
    )
    parser.add_argument("--seconds", type=int, default=6, help="the duration of each timed load")
    parser.add_argument(
        "--workers", type=int, default=CORE_COUNT, help="for latency, swaps, startup and growth"
    )
    parser.add_argument("--requests", type=int, default=1_000_000, help="for growth")
    parser.add_argument(
        "--peer-python", default="python3.12", help="creates the peers' environments, once"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if not shutil.which("wrk"):
        sys.exit("wrk is not on PATH. Install it, for example with `apt-get install wrk`.")
    build_exports(options.exports)
    workload = Workload(options.exports.resolve(), options.seconds, options.workers)
    for name in options.sections:
        print(f"\n## {name}\n", flush=True)
        SECTIONS[name](workload, options)


if __name__ == "__main__":
    main()
