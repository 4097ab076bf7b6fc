"""TPC-DS, with tables from `tpcgen-cli`. Its scale is the workload's size."""

import shutil
import subprocess
from pathlib import Path

import texts
from folder import write_queries


def write(folder: Path, _sqllogic: str, size: float) -> None:
    generator = shutil.which("tpcgen-cli") or texts.tpcds_packages() / "bin/tpcgen-cli"
    options = ["--quiet", f"--scale-factor={size:g}", f"--output-dir={folder}/tables", "--parts=1"]
    subprocess.run([generator, "tpcds", "parquet", *options], check=True)
    write_queries(folder, texts.queries("tpcds"))
