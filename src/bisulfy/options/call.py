"""Options of `call`, and the thresholds behind each sample's verdict."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from bisulfy.core.errors import OptionError
from bisulfy.options.base import Options, option

NO_UMIS = "none"
CONTEXTS = CHG, CHH, GCH = ("CHG", "CHH", "GCH")
CG = "CG"
_CONTEXT_NAMES = {"GPC": GCH, "GC": GCH, "CPG": CG}


@dataclass(frozen=True, kw_only=True)
class CallOptions(Options):
    """Which reads and bases give calls."""

    chemistry: str = option(
        "bisulfite",
        "Which cytosines read as T. bisulfite: unmethylated ones, as in EM-seq too. taps: "
        "methylated ones, as in Illumina's 5-base too.",
        choices=("bisulfite", "taps"),
    )
    min_identity: float = option(0.9, "Least three-letter identity of a read.", low=0.5, high=1)
    min_quality: int | None = option(
        None,
        "Least base quality of a call. Biases 454 and Ion Torrent levels.  [default: leave out "
        "only stretches of hopeless quality]",
        low=0,
        high=93,
    )
    min_mapq: int | None = option(
        None,
        "Least mapping quality in BAM, CRAM or SAM input. By default it is what marks a read "
        "with one best place: 10 for most aligners, and 0 for Bismark and DRAGEN.",
        low=0,
        high=255,
    )
    library: str = option(
        "auto",
        "The kind of library. shotgun is any with random ends: capture, whole genome or cfDNA.",
        choices=("auto", "amplicon", "shotgun", "rrbs"),
    )
    umi: str | None = option(
        None,
        "The start of read 1, with N for each base of a UMI, as NNNNNNNNCAGTA. A UMI in the RX tag "
        f"or in an Illumina name is used unasked, unless this is `{NO_UMIS}`.",
    )
    umi2: str | None = option(None, "The same for read 2.")
    keep_duplicates: bool = option(False, "Count every copy of a molecule.")
    ignore_5p: int | None = option(
        None,
        "Bases at the start of each read that give no call. Any --ignore option turns off the "
        "hiding of biased ends.",
        low=0,
    )
    ignore_3p: int | None = option(None, "Bases at the end of each read that give no call.", low=0)
    ignore_5p_r2: int | None = option(None, "As --ignore-5p, for read 2 alone.", low=0)
    ignore_3p_r2: int | None = option(None, "As --ignore-3p, for read 2 alone.", low=0)
    barcode_errors: int = option(1, "Substitutions or indels allowed in a barcode.", low=0, high=2)
    contexts: tuple[str, ...] = option(
        (),
        "Also call these cytosines, as in CHG,CHH for plants and neurons, or GCH for footprinting. "
        "Their methylation is then not taken for failed conversion.",
    )
    conversion_check: bool = option(
        True,
        "Drop reads and judge samples by their non-CpG cytosines, except for those of --contexts.",
    )
    conversion_control: str | None = option(
        None, "Take conversion from this unmethylated sequence of the reference, such as lambda."
    )
    methylated_control: str | None = option(
        None, "Judge each sample by this CpG-methylated sequence of the reference, such as pUC19."
    )
    decoys: bool = option(
        True,
        "With --amplicons, let copies of the targets in the reference take their own reads.",
    )
    alleles: bool = option(
        False,
        "Give each allele's methylation on a genome too. Amplicons and panels get it unasked.",
    )
    molecules: bool = option(
        False, "Write a row for each read to molecules.tsv. Up to 10,000 reads get one unasked."
    )
    bam: bool = option(False, "Also write each sample's aligned reads as a sorted, indexed BAM.")
    batch_size: int = option(10_000, "Reads handled at a time. Results do not depend on it.", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        # CpGs are called in any case.
        others = (context for context in parse_contexts(self.contexts) if context != CG)
        object.__setattr__(self, "contexts", tuple(others))
        for flag, layout in zip(("--umi", "--umi2"), self.umi_layouts or (), strict=False):
            if not re.fullmatch("[ACGTN]*", layout):
                raise OptionError(
                    f"{flag} must be bases, with N for those of the UMI, not {layout}"
                )
        if self.umi_layouts and "N" not in "".join(self.umi_layouts):
            raise OptionError("--umi needs an N for each base of the UMI, as in NNNNNNNNCAGTA")

    @property
    def spike_ins(self) -> dict[str, str]:
        """The name of each spike-in, by the option that gave it."""
        names = {
            "--conversion-control": self.conversion_control,
            "--methylated-control": self.methylated_control,
        }
        return {flag: name for flag, name in names.items() if name is not None}

    @property
    def leaves_controls(self) -> bool:
        """Whether some of the sample's own cytosines are left to measure conversion."""
        return not {CHG, CHH} <= set(self.contexts)

    @property
    def checks_conversion(self) -> bool:
        return self.conversion_check and self.leaves_controls

    @property
    def umi_layouts(self) -> tuple[str, str] | None:
        """The start of each mate, if either has an inline UMI."""
        first, second = (
            "" if text in (None, NO_UMIS) else str(text).upper() for text in (self.umi, self.umi2)
        )
        return (first, second) if first or second else None

    @property
    def ignores_ends(self) -> bool:
        return {self.ignore_5p, self.ignore_3p, self.ignore_5p_r2, self.ignore_3p_r2} != {None}

    @property
    def ignored_bases(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """At the 5' end of each mate, and at the 3' end of each."""
        at_5p, at_3p = (
            (both or 0, (both or 0) if second is None else second)
            for both, second in (
                (self.ignore_5p, self.ignore_5p_r2),
                (self.ignore_3p, self.ignore_3p_r2),
            )
        )
        return at_5p, at_3p


def parse_contexts(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """Put contexts in their order, whether they come one by one or as a list in a string."""
    words = re.findall(r"[^\s,;]+", given if isinstance(given, str) else ",".join(given or ()))
    named = {word: _CONTEXT_NAMES.get(word.upper(), word.upper()) for word in words}
    if unknown := [word for word, context in named.items() if context not in (CG, *CONTEXTS)]:
        raise OptionError(f"--contexts must be among CG, {', '.join(CONTEXTS)}, not {unknown[0]}")
    return tuple(context for context in (CG, *CONTEXTS) if context in named.values())


@dataclass(frozen=True, kw_only=True)
class QualityOptions(Options):
    """When a sample gets a warning, and when it fails."""

    fail_conversion: float = option(0.95, "A sample fails under this conversion.", low=0, high=1)
    warn_conversion: float = option(0.98, "Warn under this conversion.", low=0, high=1)
    fail_methylated_control: float = option(
        0.8, "A sample fails if --methylated-control reads under this level.", low=0, high=1
    )
    warn_methylated_control: float = option(
        0.9, "Warn if --methylated-control reads under this level.", low=0, high=1
    )
    fail_used: float = option(
        0.01,
        "A sample with a median depth under 10 fails if it uses less than this share of its "
        "reads, or of those that a typical sample uses.",
        low=0,
        high=1,
    )
    warn_used: float = option(0.7, "Warn under this share of reads used.", low=0, high=1)
    warn_depth: int | None = option(
        None,
        "Warn under this median depth of CpGs.  [default: amplicons 30; clones 10; shotgun and "
        "RRBS 5]",
        low=0,
    )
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
