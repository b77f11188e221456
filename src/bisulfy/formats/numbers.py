"""Reads numbers from text, as programs write them and as people do."""

import polars as pl

NOT_KNOWN = r"(?i)^(na|nan|#?n/a|null|none|[.-])$"

# "1.234" is left out, since it may be a fraction. So is "1.23E+08", where Excel drops digits.
_THOUSANDS = r"^[1-9]\d{0,2}(([,'\u2019_\s]\d{3})+|(\.\d{3}){2,})$"
_WHOLE = r"^[+-]?\d+([.,]0{1,2}|([.,]\d+)?e\+?\d+)?$"


def parse_plainly(text: pl.Expr, kind: type) -> pl.Expr:
    """Read an `int` or `float` quickly. What is not a plain, finite number gives null."""
    if kind is int:
        return text.cast(pl.Int64, strict=False)
    value = text.cast(pl.Float64, strict=False)
    return pl.when(value.is_finite()).then(value)


def parse_loosely(text: pl.Expr, kind: type) -> pl.Expr:
    """Read also decimal commas, percentages and thousands. What is unclear gives null."""
    digits = text.str.replace(r"\s*%$", "").str.replace(",", ".")
    value = parse_plainly(digits, float)
    if kind is float:
        return pl.when(text.str.ends_with("%")).then(value / 100).otherwise(value)
    return (
        pl.when(text.str.contains(_THOUSANDS))
        .then(parse_plainly(text.str.replace_all(r"\D", ""), int))
        .when(text.str.contains(_WHOLE) & (value == value.floor()))
        .then(value.cast(pl.Int64, strict=False))
    )
