"""Samples, and the files that hold their reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# The most of a sample's methylation that unconverted cytosines may explain away.
MAX_BACKGROUND = 0.02


@dataclass(frozen=True, slots=True)
class Sample:
    """One sample. `expected` is a control's known level, or "blank" for no template.

    `mixed_traces` of its Sanger traces are not of one molecule, and so give no bases.
    `metadata` has its cells in the sheet's other columns, such as batch or age, by heading.
    """

    name: str
    group: str | None = None
    expected: float | Literal["blank"] | None = None
    mixed_traces: int = 0
    metadata: Mapping[str, str | None] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Member:
    """A sample's share of a source: its index in `Run.samples`, and what marks its reads."""

    sample: int
    barcode: str | None = None
    barcode2: str | None = None
    read_group: str | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """A file of reads, a pair of mate files or a folder of clones, and the samples in it.

    Either it has one member, or it is a pool whose members all have barcodes, or all read groups.
    A sample may be a member of several sources, such as lanes.
    """

    path: Path
    mate_path: Path | None
    members: tuple[Member, ...]

    @property
    def paths(self) -> list[Path]:
        return [self.path] if self.mate_path is None else [self.path, self.mate_path]

    @property
    def pooled(self) -> bool:
        return self.has_barcodes or self.members[0].read_group is not None

    @property
    def has_barcodes(self) -> bool:
        return self.members[0].barcode is not None


@dataclass(frozen=True, slots=True)
class Run:
    """Everything that one `call` reads."""

    samples: list[Sample]
    sources: list[Source]
