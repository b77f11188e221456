"""What every case shares: the settings, and a store of inputs that are made once."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click


@dataclass(frozen=True)
class Benchmark:
    """`work` keeps inputs from one benchmark to the next. `scratch` lasts for this one alone."""

    work: Path
    scratch: Path
    workloads: Path | None
    scale: float
    seed: int
    threads: int
    peers: tuple[str, ...]
    genome: Path | None = None

    def scaled(self, size: int, least: int = 1) -> int:
        return max(least, round(size * self.scale))

    def stored(self, name: str, make: Callable[[Path], object]) -> Path:
        """Give the folder `name` of inputs that depend on the scale and the seed."""
        return made_once(self.work / f"scale-{self.scale:g}-seed-{self.seed}" / name, make)


def made_once(folder: Path, make: Callable[[Path], object]) -> Path:
    """Give a folder, first having `make` fill it if it is not there."""
    if not folder.exists():
        click.echo(f"Making {folder}", err=True)
        unfinished = folder.with_name(f"{folder.name}.part")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder
