"""Everything that looks across the samples of a run, for `call` and `merge` alike."""

from functools import partial

import polars as pl

from bisulfy.calling.sites import flag_failed
from bisulfy.options.call import CallOptions, QualityOptions
from bisulfy.qc.verdicts import FAIL, judge
from bisulfy.results.long_table import LongTable, Rows
from bisulfy.results.tables import AMPLICONS, SAMPLES, SITES, Table


def assess(
    samples: pl.DataFrame,
    amplicons: pl.DataFrame,
    sites: Rows,
    quality: QualityOptions,
    calling: CallOptions,
) -> dict[Table, Rows]:
    """Give the three tables with each sample's verdict, in the place of any that they had."""
    samples = samples.with_columns(methylated_control=pl.lit(None, pl.Float64))
    samples = judge(samples, amplicons, quality, calling)
    mark = partial(flag_failed, failed=samples.filter(status=FAIL)["sample"].to_list())
    sites = sites.changed(mark) if isinstance(sites, LongTable) else mark(sites)
    return {SITES: sites, SAMPLES: samples, AMPLICONS: amplicons}
