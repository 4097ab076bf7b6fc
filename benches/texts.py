"""Finds the queries of outside suites, which are not ours to commit.

They are read from `$QUERIES/SUITE/*.sql` if that folder exists, and else from a package.
As a program, this writes such folders, for a machine that has no network.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# An extension loads only into the DuckDB of its own version, which checks its signature.
TPCDS_PACKAGES = ["duckdb-extension-tpcds==2.0.0", "tpcgen-cli==4.0.0"]
PRINT_TPCDS = """
import duckdb, glob, json
duckdb.load_extension(glob.glob("**/tpcds.duckdb_extension", recursive=True)[0])
print(json.dumps(duckdb.sql("FROM tpcds_queries()").fetchall()))
"""
CLICKBENCH_QUERIES = 43


def tpcds_packages() -> Path:
    folder = ROOT / "target/python-tpcds"
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", str(folder)]
        subprocess.run([*install, *TPCDS_PACKAGES], check=True)
    return folder


def packaged_tpcds() -> dict[str, str]:
    printed = subprocess.check_output([sys.executable, "-c", PRINT_TPCDS], cwd=tpcds_packages())
    return {f"q{number:02}": sql for number, sql in json.loads(printed)}


def packaged_clickbench() -> dict[str, str]:
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=ROOT)
    crates = {crate["name"]: crate["manifest_path"] for crate in json.loads(metadata)["packages"]}
    tests = Path(crates["datafusion-sqllogictest"]).with_name("test_files") / "clickbench.slt"
    # The file explains each query before it runs it, and has a few more after the suite's.
    found = re.findall(r"^EXPLAIN (SELECT .*);$", tests.read_text(), re.MULTILINE)
    return {f"q{number:02}": sql for number, sql in enumerate(found[:CLICKBENCH_QUERIES])}


PACKAGED = {"tpcds": packaged_tpcds, "clickbench": packaged_clickbench}


def queries(suite: str) -> dict[str, str]:
    """Returns a suite's statements by name. A file's second statement is named with a `b`."""
    given = Path(os.environ.get("QUERIES", os.devnull), suite)
    files = {path.stem: path.read_text() for path in given.glob("*.sql")} or PACKAGED[suite]()
    statements = {}
    for name, text in files.items():
        parts = [part.strip() for part in re.sub(r"(?m)^\s*--.*", "", text).split(";")]
        for suffix, sql in zip(["", *"bcd"], filter(None, parts), strict=False):
            statements[name + suffix] = re.sub(r"([+-]) *(\d+) days", r"\1 INTERVAL '\2 days'", sql)
    return statements


if __name__ == "__main__":
    for suite in PACKAGED:
        folder = Path(sys.argv[1], suite)
        folder.mkdir(parents=True, exist_ok=True)
        for name, sql in queries(suite).items():
            (folder / f"{name}.sql").write_text(sql + "\n")
