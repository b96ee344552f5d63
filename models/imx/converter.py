"""Runs Sony's `imxconv-pt`, which lives in an environment of its own and needs Java."""

import contextlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.processes import run_tied
from enginesmith.common.inputs.json_file import read_json_object

_log = logging.getLogger(__name__)
PACKAGE = "packerOut.zip"
LICENCE = "Sony's converter, imxconv-pt, is proprietary; using it is subject to Sony's terms."
HOW_TO_GET = (
    "`python3 -m venv imxconv && imxconv/bin/pip install 'imx500-converter[pt]==3.19.2'`, and set "
    "ENGINESMITH_IMXCONV to imxconv/bin/imxconv-pt; under Bazel, use //models/imx:export"
)
_OLDEST_JAVA = 17
_STEM = "network"  # The converter puts its paths in a shell command, unquoted.
# Its JVMs work on one thread. With the default collector they take gigabytes more.
_JVM = "-XX:+UseSerialGC -XX:MaxRAMPercentage=60"


@dataclass(frozen=True)
class ChipMemory:
    """The converter's own figures, in bytes."""

    weights: int
    run_time: int
    fits: bool


@dataclass(frozen=True)
class Converter:
    program: Path
    java: Path

    @classmethod
    def find(cls) -> "Converter":
        until = "With --until onnx the export needs neither it nor Java."
        program = shutil.which(os.environ.get("ENGINESMITH_IMXCONV", "imxconv-pt"))
        if not program:
            raise StageError(
                f"Sony's converter, imxconv-pt, is not installed: run {HOW_TO_GET}. {until}"
            )
        found = filter(None, map(shutil.which, ("java", os.environ.get("ENGINESMITH_JAVA", ""))))
        java = next((path for path in found if _java_version(path) >= _OLDEST_JAVA), None)
        if not java:
            raise StageError(
                f"Sony's converter needs Java {_OLDEST_JAVA} or newer, and none is on PATH. "
                f"Install it (Debian: apt install openjdk-17-jre-headless). {until}"
            )
        return cls(Path(program).resolve(), Path(java).resolve())

    def convert(self, graph: Path) -> ChipMemory:
        """Writes the converter's files beside `graph`, if the network fits."""
        plain = re.fullmatch(r"[\w/.-]+", tempfile.gettempdir(), re.ASCII)
        with tempfile.TemporaryDirectory(dir=None if plain else "/tmp") as name:
            folder = Path(name)
            shutil.copyfile(graph, folder / f"{_STEM}.onnx")
            with progress.task("Converting for the chip, which takes minutes"):
                status, log = self._run(folder)
            memory = _reported(folder / "out" / f"{_STEM}_MemoryReport.json")
            if memory and not memory.fits:
                return memory
            if status or not memory or not (folder / "out" / PACKAGE).is_file():
                raise StageError(f"Sony's converter failed: {_cause(status, log)}.")
            for file in filter(Path.is_file, (folder / "out").iterdir()):
                shutil.copyfile(file, graph.with_name(file.name.replace(_STEM, graph.stem)))
        return memory

    def _run(self, folder: Path) -> tuple[int, str]:
        path = os.pathsep.join(
            [str(self.java.parent), str(self.program.parent), os.environ.get("PATH", os.defpath)]
        )
        environment = {"JVM_PARAMS": _JVM} | os.environ | {"PATH": path, "TMPDIR": str(folder)}
        environment.pop("PYTHONPATH", None)
        flags = ["--no-input-persistency", "--overwrite-output", "--report-size-unit", "B"]
        done = run_tied(
            [self.program, "-i", folder / f"{_STEM}.onnx", "-o", folder / "out", *flags],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        log = done.stdout.decode(errors="replace")
        _log.debug("%s", log)
        return done.returncode, log


def _java_version(java: str) -> int:
    with contextlib.suppress(OSError):
        said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
        found = re.search(r'version "(\d+)', said.stderr + said.stdout)
        return int(found[1]) if found else 0
    return 0


def _reported(path: Path) -> ChipMemory | None:
    with contextlib.suppress(InputError, KeyError, ValueError):
        stated = read_json_object(path)["Memory Report"]
        weights, run_time = (
            int(float(str(stated[f"{kind} Memory Physical Size"]).rstrip("B ")))
            for kind in ("Model", "Runtime")
        )
        return ChipMemory(weights, run_time, bool(stated["Fit In Chip"]))
    return None


def _cause(status: int, log: str) -> str:
    """The first lines that name an error, without the stack trace around them."""
    lines = [line.strip() for line in log.splitlines() if line.strip() and not line[0].isspace()]
    errors = dict.fromkeys(
        line for line in lines if re.search("error|exception", line, re.IGNORECASE)
    )
    said = " ".join(list(errors)[:3] or lines[-2:])[:700].rstrip(".")
    return f"{said or 'it said nothing'} (exit status {status}; -v shows its log)"
