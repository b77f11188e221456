"""Options of `simulate`."""

from dataclasses import dataclass

from bisulfy.core.errors import OptionError
from bisulfy.options.base import DEFAULT_SEED, Options, option

MAX_SAMPLES = 1536
MAX_FRAGMENT_LENGTH = 100_000
MAX_PANEL_LENGTH = 100_000_000


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(Options):
    """The panel, the molecules and the instrument of a simulated run."""

    reads: int = option(20_000, "Reads or pairs of each sample.", low=0)
    samples: int = option(1, "Number of samples.", low=1, high=MAX_SAMPLES)
    platform: str = option(
        "454",
        "454 (also for Ion Torrent) miscounts homopolymers, illumina substitutes bases, and "
        "long reads whole molecules.",
        choices=("454", "illumina", "long"),
    )
    paired: bool = option(False, "Read both ends of each molecule. Needs --platform illumina.")
    read_length: int | None = option(
        None,
        "Length of a read: the mean for 454, and the limit for long.  [default: 130 for 454, "
        "150 for illumina]",
        low=20,
        high=MAX_FRAGMENT_LENGTH,
    )
    error_rate: float | None = option(
        None,
        "Errors per base.  [default: 0.01 for 454, 0.003 for illumina, 0.005 for long]",
        low=0,
        high=0.2,
    )
    targets: int = option(25, "Number of random targets, without a reference.", low=1)
    target_length: int = option(
        300, "Mean length of the random targets.", low=60, high=MAX_PANEL_LENGTH
    )
    fragment_length: int | None = option(
        None,
        "Simulate capture, not amplicons: fragments of this mean length, placed at random.",
        low=40,
        high=MAX_FRAGMENT_LENGTH // 2,
    )
    level: float | None = option(
        None, "Methylation level of every CpG.  [default: varied at random]", low=0, high=1
    )
    comethylation: float = option(
        0.8, "Chance that a CpG follows the one before it on its molecule.", low=0, high=1
    )
    conversion: float = option(0.995, "Share of unmethylated cytosines converted.", low=0, high=1)
    unconverted: float = option(0.0, "Share of molecules wholly unconverted.", low=0, high=1)
    off_target: float = option(0.0, "Share of molecules from outside the targets.", low=0, high=1)
    dimers: float = option(0.0, "Share of molecules that are primer dimers.", low=0, high=1)
    adapters: bool = option(False, "Let reads run on into the adapter, and then poly-G.")
    barcodes: int = option(
        0, "Pool the samples, with this many different inline barcodes on each.", low=0, high=2
    )
    gzip: bool = option(False, "Compress the reads.")
    seed: int = option(DEFAULT_SEED, "Seed of every random choice.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.paired and self.platform != "illumina":
            raise OptionError(f"{self.platform} reads are not paired; add --platform illumina")
        if self.off_target + self.dimers > 1:
            raise OptionError("--off-target and --dimers must add up to at most 1")
        if self.targets * self.target_length > MAX_PANEL_LENGTH:
            raise OptionError(
                f"--targets times --target-length must be at most {MAX_PANEL_LENGTH:,}"
            )

    @property
    def mates(self) -> int:
        return 2 if self.paired else 1
