"""Builds the tables of `call` for made-up samples, so that a test shows only what matters."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bisulfy.core.batches import FATE_COLUMNS
from bisulfy.options.call import CallOptions, QualityOptions
from bisulfy.qc.assessment import assess
from bisulfy.results.folder import open_results
from bisulfy.results.tables import AMPLICONS, CYCLES, PATTERNS, SAMPLES, SITES


@dataclass
class Well:
    """`depth` is one number or one for each amplicon; `level` may also be one for each CpG.

    `profile` and `amplicons` give further columns of its tables. `reach` scales each CpG's depth.
    """

    name: str
    depth: object = 1000
    level: object = 0.3
    conversion: float | None = 0.995
    background: float | None = None
    group: str | None = None
    expected: str | None = None
    lost: dict = field(default_factory=dict)
    profile: dict = field(default_factory=dict)
    amplicons: dict = field(default_factory=dict)
    reach: object = 1


def plate(wells, amplicons=4, cpgs=5, patterns=3, quality=None, **calling):
    names = [f"amp{n}" for n in range(amplicons)] if isinstance(amplicons, int) else amplicons
    rng = np.random.default_rng(1)
    parts = [_tables_of(well, names, cpgs, patterns, rng) for well in wells]
    tables = {table: _complete(table, [part[table] for part in parts]) for table in parts[0]}
    options = QualityOptions(**quality or {}), CallOptions(**calling)
    return tables | assess(tables[SAMPLES], tables[AMPLICONS], tables[SITES], *options)


def save(tables, path):
    with open_results(path, ["call"], force=False) as folder:
        folder.describe("call", {}, [])
        folder.write("call", tables)
    return path


def _tables_of(well, names, cpgs, patterns, rng):
    depth = np.broadcast_to(well.depth, len(names))[:, None]
    level = np.array(well.level).reshape(len(names), -1) if np.ndim(well.level) else well.level
    reached = np.rint(depth * np.broadcast_to(well.reach, (len(names), cpgs))).astype(int)
    methylated = np.rint(reached * np.broadcast_to(level, (len(names), cpgs))).astype(int)
    fates = dict.fromkeys(FATE_COLUMNS, 0) | {"used": int(depth.sum())} | well.lost
    unconverted = None if well.conversion is None else 1 - well.conversion
    calls = {"methylated": methylated.ravel(), "unmethylated": (reached - methylated).ravel()}
    shares = methylated.mean(axis=1) / np.where(depth, depth, np.nan).ravel()
    letters = np.where(rng.random((patterns, len(names), cpgs)) < shares[:, None], b"M", b"U")
    tables = {
        SAMPLES: {
            "group": well.group,
            "expected": well.expected,
            "conversion": well.conversion,
            "background": well.background or unconverted,
            "median_depth": float(np.median(depth[depth > 0])) if depth.any() else None,
            "reads": sum(fates.values()),
            "library": "amplicon",
            **fates,
            **well.profile,
        },
        SITES: {
            "contig": np.repeat(names, cpgs),
            "pos": np.tile(10 * np.arange(cpgs), len(names)),
            **calls,
        },
        AMPLICONS: {
            "amplicon": names,
            "contig": names,
            "start": 0,
            "end": 10 * cpgs,
            "depth": depth.ravel(),
            "level": shares,
            "dropped": 0,
            "methylated": methylated.sum(axis=1),
            "unmethylated": (reached - methylated).sum(axis=1),
            **well.amplicons,
        },
        PATTERNS: {
            "amplicon": names * patterns,
            "pattern": pl.Series(letters.view(f"S{cpgs}").ravel().tolist()).cast(pl.String),
            "count": np.tile(depth.ravel() // patterns, patterns),
        },
        CYCLES: {"mate": 1, "cycle": np.tile(1 + np.arange(cpgs), len(names)), **calls},
    }
    frames = {table: pl.DataFrame(columns, nan_to_null=True) for table, columns in tables.items()}
    frames[PATTERNS] = frames[PATTERNS].filter(pl.col("count") > 0)
    return {table: frame.with_columns(sample=pl.lit(well.name)) for table, frame in frames.items()}


def _complete(table, frames):
    frame = pl.concat(frames, how="diagonal_relaxed")
    columns = table.columns.items()
    frame = frame.with_columns(
        (pl.col(name) if name in frame else pl.lit(None)).cast(kind).alias(name)
        for name, kind in columns
    )
    # As in `call`, which holds names as Enums.
    names = [name for name in ("sample", "contig", "amplicon") if name in frame]
    return frame.cast({name: pl.Enum(frame[name].unique(maintain_order=True)) for name in names})
