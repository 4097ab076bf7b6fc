"""Compiles kernel sources with one version of NVRTC, and gives what its assembler reports."""

import ctypes
import re
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Assembly:
    registers: int
    spilled_bytes: int
    cpu_seconds: float


def product_options(version: str) -> list[str]:
    source = (ROOT / "kernels/src/device/cuda/nvrtc.rs").read_text()
    listed = re.findall(r'\(Version\((\d+), (\d+)\), "(.*?)"\)', source)
    assert listed, "OPTIONS in nvrtc.rs has changed its form"
    own = tuple(map(int, version.split(".")))
    return [option for major, minor, option in listed if own >= (int(major), int(minor))]


@cache
def load(folder: Path) -> ctypes.CDLL:
    # NVRTC looks for its builtins by name only, so they must be loaded already.
    ctypes.CDLL(str(min(folder.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(min(folder.glob("libnvrtc.so.*"))))


def assemble(folder: Path, options: list[str], source: Path) -> Assembly | None:
    """Prints the log and gives None if the source does not compile."""
    nvrtc, program, size = load(folder), ctypes.c_void_p(), ctypes.c_size_t()
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    started = time.process_time()
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.read_bytes(), b"kernel.cu", 0, None, None
    )
    failed = nvrtc.nvrtcCompileProgram(program, len(words), words)
    seconds = time.process_time() - started
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, buffer)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    log = buffer.value.decode()
    if failed:
        print(f"{source.name} does not compile with {options}:\n{log}", flush=True)
        return None
    (registers,) = re.findall(r"Used (\d+) registers", log)
    spills = re.findall(r"(\d+) bytes spill stores", log)
    return Assembly(int(registers), max(map(int, spills)), seconds)


def installed(version: str) -> Path:
    """The folder that holds its library."""
    command = [str(ROOT / "scripts/install-nvrtc"), version]
    return Path(subprocess.check_output(command, text=True).strip())


def release(version: str) -> str:
    """The whole version that pip has installed, such as 13.0.88."""
    (record,) = installed(version).parents[2].glob("*.dist-info")
    return record.stem.rpartition("-")[2]


def assemble_all(version: str, target: str, sources: list[Path]) -> dict[str, Assembly | None]:
    """By file name."""
    options = [*product_options(version), f"--gpu-architecture={target}", "--ptxas-options=-v"]
    # Processes, because 12.0 compiles one program at a time.
    with ProcessPoolExecutor() as pool:
        assemblies = pool.map(partial(assemble, installed(version), options), sources)
        return {source.name: assembly for source, assembly in zip(sources, assemblies)}
