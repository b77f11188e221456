"""Options of `call`, and the thresholds behind each sample's verdict."""

from dataclasses import dataclass

from bisulfy.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class CallOptions(Options):
    """Which reads and bases give calls."""

    min_identity: float = option(0.9, "Least three-letter identity of a read.", low=0.5, high=1)
    min_quality: int = option(
        0, "Least base quality of a call. Biases 454 and Ion Torrent levels.", low=0, high=93
    )
    min_mapq: int | None = option(
        None,
        "Least mapping quality in BAM, CRAM or SAM input. By default it is what marks a read "
        "with one best place: 10 for most aligners, and 0 for Bismark and DRAGEN.",
        low=0,
        high=255,
    )
    ignore_5p: int = option(0, "Bases at the start of each read that give no call.", low=0)
    ignore_3p: int = option(0, "Bases at the end of each read that give no call.", low=0)
    barcode_errors: int = option(1, "Substitutions or indels allowed in a barcode.", low=0, high=2)
    conversion_check: bool = option(
        True,
        "Drop reads and judge samples by their non-CpG cytosines. Turn this off where those "
        "are really methylated, as in plants and neurons.",
    )
    conversion_control: str | None = option(
        None, "Take conversion from this unmethylated sequence of the reference, such as lambda."
    )
    bam: bool = option(False, "Also write each sample's used reads as a sorted, indexed BAM.")
    batch_size: int = option(10_000, "Reads handled at a time. Results do not depend on it.", low=1)


@dataclass(frozen=True, kw_only=True)
class QualityOptions(Options):
    """When a sample gets a warning, and when it fails."""

    fail_conversion: float = option(0.95, "A sample fails under this conversion.", low=0, high=1)
    warn_conversion: float = option(0.98, "Warn under this conversion.", low=0, high=1)
    fail_used: float = option(
        0.01,
        "A sample with a median depth under 10 fails if it uses less than this share of its "
        "reads, or of those that a typical sample uses.",
        low=0,
        high=1,
    )
    warn_used: float = option(0.7, "Warn under this share of reads used.", low=0, high=1)
    warn_depth: int = option(459, "Warn under this median depth of CpGs.", low=0)
    warn_dropout: float = option(
        0.02, "Warn of amplicons with under this share of their expected depth.", low=0, high=1
    )
    fail_control: float = option(
        0.2, "A control fails this far from its expected level.", low=0, high=1
    )
    warn_control: float = option(
        0.1, "Warn of a control this far from its expected level.", low=0, high=1
    )
    fail_blank: float = option(
        0.05, "A blank fails with over this share of a typical sample's depth.", low=0, high=1
    )
