"""Seeded requests for the benchmark's exports, and the settings that its sections share."""

import os
import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.http_serving.exports import read_ids
from benchmarks.http_serving.load import LoadResult, Request, start_load
from benchmarks.http_serving.servers import NCF_API, RECOMMEND_PATH, K
from ncf.artifacts.export_files import ITEMS_FILE, USERS_FILE

CORE_COUNT = len(os.sched_getaffinity(0))
WARM_UP_SECONDS = 1
EVENT_COUNT = 3
CATEGORIES = [f"category{rank}" for rank in range(1, 50)]  # those of `logs.generate_items`


@dataclass(frozen=True)
class Workload:
    exports_directory: Path
    seconds: int  # of each timed load
    worker_count: int  # of `ncf serve`, where a section does not vary it

    @property
    def als_directory(self) -> Path:
        return self.exports_directory / "als"

    @property
    def blend_directory(self) -> Path:
        return self.exports_directory / "blend"

    @cached_property
    def user_ids(self) -> list[str]:
        """Every known user, in random order."""
        user_ids = read_ids(self.als_directory / USERS_FILE)
        random.Random(0).shuffle(user_ids)
        return user_ids

    @cached_property
    def filtered_requests(self) -> list[Request]:
        """A request for each user, with its own fresh events and its own filter."""
        rng = random.Random(0)
        item_ids = read_ids(self.als_directory / ITEMS_FILE)
        requests = []
        for user_id in self.user_ids:
            events = [{"item": item_id} for item_id in rng.sample(item_ids, EVENT_COUNT)]
            where = {
                "category": rng.sample(CATEGORIES, 3),
                "price": {"max": round(rng.uniform(20, 200), 2)},
                "stock": {"min": 1},
            }
            body = {"user": user_id, "k": K, "events": events, "where": where}
            requests.append(Request(RECOMMEND_PATH, body))
        return requests


def run_ncf_load(port: int, requests: list[Request], seconds: int, **options: int) -> LoadResult:
    """Return the validated result of a load on `ncf serve`. `options` are for `start_load`."""
    with start_load(port, requests, seconds, **options) as load:
        result = load.wait()
    NCF_API.validate_result(result)
    return result
