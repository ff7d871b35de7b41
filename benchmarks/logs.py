"""Write a synthetic log with long-tailed users and items, in one of the benchmark shapes."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv


class LogShape(NamedTuple):
    row_count: int
    user_count: int
    item_count: int
    is_shop: bool = False  # string ids, ISO dates and no ratings


SHAPES = {
    "short": LogShape(150_000, 30_000, 7_500),
    "1m": LogShape(1_000_000, 10_000, 10_000),
    "2m-wide": LogShape(2_000_000, 100_000, 50_000),
    "10m": LogShape(10_000_000, 100_000, 10_000),
    "32m": LogShape(32_000_204, 200_948, 84_432),
    "100m": LogShape(100_000_000, 600_000, 100_000),
    "catalog-125k": LogShape(500_000, 50_000, 125_000),
    "catalog-500k": LogShape(2_000_000, 200_000, 500_000),
    "shop": LogShape(10_000_000, 2_000_000, 500_000, is_shop=True),
}


def sample_long_tailed_ids(
    rng: np.random.Generator, id_count: int, row_count: int, sigma: float
) -> np.ndarray:
    """Return (row_count,) sorted ids with log-normal frequencies. Each id occurs at least once."""
    weights = rng.lognormal(0, sigma, id_count)
    counts = 1 + rng.multinomial(row_count - id_count, weights / weights.sum())
    return np.repeat(np.arange(id_count, dtype=np.int32), counts)


def format_ids(prefix: str, ids: np.ndarray) -> pa.Array:
    """Return strings such as SKU-17."""
    return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "-")


def generate_log(shape: LogShape) -> pa.Table:
    rng = np.random.default_rng(0)
    users = sample_long_tailed_ids(rng, shape.user_count, shape.row_count, 1.0)
    items = rng.permutation(sample_long_tailed_ids(rng, shape.item_count, shape.row_count, 1.6))
    times = rng.integers(1_500_000_000, 1_700_000_000, shape.row_count)
    if shape.is_shop:
        columns = {
            "customer_id": format_ids("customer", users),
            "sku": format_ids("SKU", items),
            "date": pa.array(times, pa.timestamp("s")),
        }
        return pa.table(columns).sort_by("date")
    ratings = rng.integers(1, 11, shape.row_count) / 2
    return pa.table({"userId": users, "movieId": items, "rating": ratings, "timestamp": times})


def generate_items(shape: LogShape) -> pa.Table:
    """Return items with 30 features: 2 categories, a price, a stock count, 6 tags and 20 words."""
    rng = np.random.default_rng(1)
    item_count = shape.item_count

    def sample_tokens(prefix: str, distinct_count: int, count: int, separator: str) -> pa.Array:
        # Log-uniform ranks follow Zipf's law.
        ranks = np.exp(rng.uniform(0, np.log(distinct_count), (count, item_count))).astype(int)
        tokens = [
            pc.binary_join_element_wise(prefix, pa.array(row).cast(pa.string()), "")
            for row in ranks
        ]
        return pc.binary_join_element_wise(*tokens, separator)

    ids = np.arange(item_count)
    columns = {
        "item": format_ids("SKU", ids) if shape.is_shop else ids,
        "title": sample_tokens("word", item_count // 2, 20, " "),
        "category": sample_tokens("category", 50, 1, ""),
        "brand": sample_tokens("brand", item_count // 20, 1, ""),
        "tags": sample_tokens("tag", 2000, 6, "|"),
        "price": rng.lognormal(3, 1, item_count).round(2),
        "stock": rng.integers(20, size=item_count),
    }
    return pa.table(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("file", type=Path, help="the CSV file to write")
    parser.add_argument("--items", type=Path, help="also write a CSV file of the items")
    options = parser.parse_args()
    if options.items:
        csv.write_csv(generate_items(SHAPES[options.shape]), options.items)
    table = generate_log(SHAPES[options.shape])
    csv.write_csv(table, options.file, csv.WriteOptions(quoting_style="none"))


if __name__ == "__main__":
    main()
