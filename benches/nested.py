"""Workloads with nested columns: an event log, and a search for nearest neighbours."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folder import scaled, write_queries, write_table

DIMENSIONS = 256
VECTOR_GROUP_ROWS = 32_768

EVENT_QUERIES = {
    "by-country": "SELECT geo.country, count(*), avg(geo.latitude) FROM events GROUP BY 1",
    "daily-users": """SELECT to_char(moment, '%Y-%m-%d') AS day, device.os,
        count(DISTINCT user_id) FROM events GROUP BY 1, 2""",
    "tagged": "SELECT kind, count(*) FROM events WHERE array_has(tags, 'tag-3') GROUP BY 1",
    "top-tags": """SELECT tag, count(*) AS n FROM (SELECT unnest(tags) AS tag FROM events)
        GROUP BY 1 ORDER BY n DESC, tag LIMIT 10""",
    "campaigns": """SELECT properties['key-1'] AS campaign, count(*) FROM events
        WHERE geo.country <> 'country-0' GROUP BY 1""",
    "revenue": """SELECT item.sku, sum(item.price * item.quantity) FROM
        (SELECT unnest(items) AS item FROM events) GROUP BY 1""",
    "first-items": """SELECT kind, avg(array_length(items)), max(items[1]['price']) FROM events
        GROUP BY 1""",
    "hosts": """SELECT regexp_replace(url, '^https://([^/]+)/.*$', '\\1') AS host, count(*)
        FROM events GROUP BY 1""",
    "sections": """SELECT string_to_array(url, '/')[4] AS section, count(*) FROM events
        GROUP BY 1""",
    "buckets": """SELECT left(md5(CAST(user_id AS VARCHAR)), 2) AS bucket, count(*) FROM events
        GROUP BY 1""",
    "journeys": """SELECT array_length(steps) AS length, count(*) FROM (SELECT
        array_agg(kind ORDER BY moment) AS steps FROM events GROUP BY user_id) GROUP BY 1""",
}


def labels(prefix: str, numbers: Any) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "-")


def events(folder: Path, _sqllogic: str, size: float) -> None:
    rows = scaled(3_000_000, size)

    def columns(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        count = len(ids)

        def skewed(prefix: str, distinct: int, length: int = count) -> pa.Array:
            return labels(prefix, (rng.zipf(1.3, length) - 1) % distinct)

        def offsets(mean: float) -> Any:
            return np.concatenate([[0], rng.poisson(mean, count).cumsum()]).astype(np.int32)

        def struct(**fields: Any) -> pa.Array:
            return pa.StructArray.from_arrays(list(fields.values()), list(fields))

        tags, entries, items = offsets(3), offsets(3), offsets(1.5)
        keys = np.arange(entries[-1]) - np.repeat(entries[:-1], np.diff(entries))
        parts = ["https:/", skewed("host", 500), skewed("section", 40), labels("page", ids)]
        return {
            "moment": pa.array(1_700_000_000_000 + ids * 1000, pa.timestamp("ms")),
            "user_id": rng.integers(scaled(rows, 1 / 20), size=count),
            "kind": skewed("kind", 12),
            "url": pc.binary_join_element_wise(*parts, "/"),
            "geo": struct(
                country=skewed("country", 200),
                city=skewed("city", 20_000),
                latitude=rng.uniform(-90, 90, count),
                longitude=rng.uniform(-180, 180, count),
            ),
            "device": struct(os=skewed("os", 6), browser=skewed("browser", 30)),
            "tags": pa.ListArray.from_arrays(tags, skewed("tag", 1000, tags[-1])),
            "properties": pa.MapArray.from_arrays(
                entries, labels("key", keys), skewed("value", 300, entries[-1])
            ),
            "items": pa.ListArray.from_arrays(
                items,
                struct(
                    sku=rng.integers(10_000, size=items[-1]),
                    name=skewed("a product called", 10_000, items[-1]),
                    price=rng.integers(100, 10_000, items[-1]) / 100,
                    quantity=rng.integers(1, 5, items[-1]),
                ),
            ),
        }

    write_table(folder, "events", rows, columns)
    write_queries(folder, EVENT_QUERIES)


def vectors(folder: Path, _sqllogic: str, size: float) -> None:
    def columns(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        values = rng.standard_normal(len(ids) * DIMENSIONS, np.float32)
        return {"id": ids, "embedding": pa.FixedSizeListArray.from_arrays(values, DIMENSIONS)}

    write_table(folder, "documents", scaled(250_000, size), columns, VECTOR_GROUP_ROWS)
    wanted = np.random.default_rng(1).standard_normal(DIMENSIONS).round(4).tolist()
    orders = {"cosine_distance": "ASC", "array_distance": "ASC", "inner_product": "DESC"}
    nearest = "SELECT id, {}(embedding, {}) AS score FROM documents ORDER BY score {} LIMIT 10"
    write_queries(folder, {name: nearest.format(name, wanted, by) for name, by in orders.items()})
