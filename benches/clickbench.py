"""ClickBench's queries, on the file that `$HITS` names or on a generated table of its shape.

The generated table has the real one's width and order, and about its shares of empty and distinct
values in the columns that the queries read. Times on it are not ClickBench results.
"""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import texts
from folder import scaled, write_queries, write_table

ROWS = 5_000_000
GROUP_ROWS = 450_000
COLUMNS = 105
FIRST_DAY, DAYS = np.datetime64("2013-07-01").astype(int), 31
# The last queries ask about this site, which has a run of the rows.
ASKED_COUNTER = 62
LATIN, CYRILLIC = "abcdefghijklmnopqrstuvwxyz", "абвгдежзиклмнопрстуфхцчшыэюя"


def scrambled(numbers: Any, salt: int = 0) -> Any:
    """Returns a positive hash of each number, so that equal numbers give equal values."""
    product = (numbers.astype(np.uint64) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    return ((product ^ product >> np.uint64(29)) >> np.uint64(1)).astype(np.int64)


def vocabulary(letters: str, rare: str) -> pa.Array:
    rng = np.random.default_rng(0)
    made = ["".join(rng.choice(list(letters), rng.integers(3, 11))) for _ in range(20_000)]
    return pa.array([*made, rare])


def hits(folder: Path, rows: int) -> None:
    latin, cyrillic = vocabulary(LATIN, "google"), vocabulary(CYRILLIC, "Google")

    def words(known: pa.Array, keys: Any, count: int, separator: str) -> pa.Array:
        picks = (known.take(scrambled(keys, n * rows) % len(known)) for n in range(count))
        return pc.binary_join_element_wise(*picks, separator)

    def address(keys: Any) -> pa.Array:
        site = words(latin, (scrambled(keys) % 1000) ** 3 // 10**7, 2, ".")
        return pc.binary_join_element_wise("http://", site, ".ru/", words(latin, keys, 8, "/"), "")

    def columns(rng: np.random.Generator, ids: Any) -> dict[str, Any]:
        def skewed(distinct: float) -> Any:
            return (rng.random(len(ids)) ** 4 * distinct).astype(np.int64)

        def sometimes(share: float, values: Any, default: Any = 0) -> pa.Array:
            return pc.if_else(rng.random(len(ids)) < share, values, default)

        def small(share: float, distinct: int) -> pa.Array:
            return sometimes(share, 1 + skewed(distinct)).cast(pa.int16())

        # Sites come one after another, each day by day, and a visitor makes a few hits in a row.
        place = (ids / rows) ** 3 * 6500
        days = FIRST_DAY + (place % 1 * DAYS).astype(np.int64)
        users = scrambled(np.cumsum(rng.random(len(ids)) < 0.18) + ids[0])
        pages, referers = skewed(rows / 4), skewed(rows / 4)
        is_asked = (ids >= rows // 5) & (ids < rows // 5 + rows // 50)
        asked_days = FIRST_DAY + (ids - rows // 5) * DAYS // max(rows // 50, 1)
        days = np.where(is_asked, asked_days, days)
        counters = np.where(is_asked, ASKED_COUNTER, place.astype(np.int32) + 100 * (place >= 53))
        used = {
            "WatchID": scrambled(ids, 1),
            "Title": sometimes(0.85, words(cyrillic, pages // 2, 8, " "), ""),
            "EventTime": days * 86_400 + rng.integers(86_400, size=len(ids)),
            "EventDate": pa.array(days.astype(np.int32), pa.date32()),
            "CounterID": counters.astype(np.int32),
            "ClientIP": (users % (rows // 8 + 1) * 2_654_435_761).astype(np.int32),
            "RegionID": ((users % 1000 / 1000) ** 6 * 9000).astype(np.int32),
            "UserID": users,
            "URL": address(pages),
            "Referer": sometimes(0.81, address(referers + rows), ""),
            "IsRefresh": small(0.07, 1),
            "ResolutionWidth": (1366 + skewed(2000)).astype(np.int16),
            "MobilePhone": small(0.07, 120),
            "MobilePhoneModel": sometimes(0.056, words(latin, skewed(165), 1, ""), ""),
            "TraficSourceID": (skewed(11) - 1).astype(np.int16),
            "SearchEngineID": small(0.14, 95),
            "SearchPhrase": sometimes(0.13, words(cyrillic, skewed(rows / 8), 4, " "), ""),
            "AdvEngineID": small(0.006, 18),
            "WindowClientWidth": (1000 + skewed(900)).astype(np.int16),
            "WindowClientHeight": (500 + skewed(600)).astype(np.int16),
            "IsLink": small(0.07, 1),
            "IsDownload": small(0.007, 1),
            "DontCountHits": small(0.08, 1),
            # Two queries look for the commonest of each of these.
            "RefererHash": scrambled(referers) ^ 3594120000172545465,
            "URLHash": scrambled(pages) ^ 2868770270353813622,
        }

        def other(number: int) -> Any:
            if number % 4 == 0:
                return sometimes(0.1, words(latin, skewed(5 ** (number % 7)), 2, "_"), "")
            return skewed(10 ** (number % 7)).astype(np.int32) if number % 4 == 1 else small(0.3, 9)

        return used | {f"Other{n}": other(n) for n in range(COLUMNS - len(used))}

    write_table(folder, "hits", rows, columns, GROUP_ROWS)


def copy_hits(source: Path, folder: Path) -> None:
    """The published file has its dates as plain numbers, which the queries cannot compare."""
    file, path = pq.ParquetFile(source), folder / "tables/hits/1.parquet"
    at = file.schema_arrow.get_field_index("EventDate")
    schema = file.schema_arrow.set(at, pa.field("EventDate", pa.date32()))
    path.parent.mkdir(parents=True)
    with pq.ParquetWriter(path, schema) as writer:
        for number in range(file.num_row_groups):
            group = file.read_row_group(number)
            dates = group[at].cast(pa.int32()).cast(pa.date32())
            writer.write_table(group.set_column(at, "EventDate", dates))


def without_ties(sql: str) -> str:
    """Orders a query by all its columns too, so that its LIMIT keeps the same rows everywhere."""
    outputs = sql[: sql.rindex(" FROM hits")]
    while "(" in outputs:
        outputs = re.sub(r"\([^()]*\)", "", outputs)
    positions = ", ".join(str(n + 1) for n in range(outputs.count(",") + 1))
    return sql.replace(" LIMIT", f"{',' if 'ORDER BY' in sql else ' ORDER BY'} {positions} LIMIT")


def write(folder: Path, _sqllogic: str, size: float) -> None:
    if real := os.environ.get("HITS"):
        copy_hits(Path(real), folder)
    else:
        print("clickbench: HITS names no file, so the table is a generated one of its shape")
        hits(folder, scaled(ROWS, size))
    queries = texts.queries("clickbench")
    write_queries(folder, queries)
    limited = {name: without_ties(sql) for name, sql in queries.items() if " LIMIT" in sql}
    write_queries(folder, limited, "checks")
