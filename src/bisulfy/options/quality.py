"""The thresholds behind each sample's verdict."""

from dataclasses import dataclass

from bisulfy.options.base import Options, option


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
