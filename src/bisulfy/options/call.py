"""Options of `call`."""

from dataclasses import dataclass

from bisulfy.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class CallOptions(Options):
    """Which reads and bases give calls."""

    min_identity: float = option(0.9, "Least three-letter identity of a read.", low=0.5, high=1)
    min_quality: int = option(
        0, "Least base quality of a call. Biases 454 and Ion Torrent levels.", low=0, high=93
    )
    min_mapq: int = option(10, "Least mapping quality in BAM, CRAM or SAM input.", low=0, high=255)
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
