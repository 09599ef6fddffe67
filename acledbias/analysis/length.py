"""Do errors depend on how long the note is?"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from acledbias.analysis.base import COUNT, Data, analysis, result
from acledbias.analysis.gaps import as_tables, counted
from acledbias.resample.exact import permutation_p
from acledbias.resample.rates import Z, newcombe, ratio

_EDGES = (100, 200, 300, 500)
_NAMES = ("up to 100", "101 to 200", "201 to 300", "301 to 500", "over 500")


@analysis("gold", "predicted", "note_length", counted=True)
def length(data: Data) -> Iterator[pl.DataFrame]:
    """The error rate of each band of note lengths minus the overall rate, and Spearman's correlation.

    Needs `gold`, `predicted` and `notes`.
    """
    from scipy.special import stdtr

    wrong = pl.col("gold").ne_missing(pl.col("predicted"))
    sizes = (
        data.labelled.drop_nulls("note_length")
        .group_by("unit", "note_length")
        .agg(counted().alias(COUNT), errors=counted(wrong))
    )
    band = pl.sum_horizontal(pl.col("note_length") > edge for edge in _EDGES)
    bands = (
        sizes.group_by("unit", x=band)
        .agg(hits1=pl.sum("errors"), trials1=pl.sum(COUNT))
        .with_columns(
            hits0=pl.sum("hits1").over("unit") - pl.col("hits1"),
            trials0=pl.sum("trials1").over("unit") - pl.col("trials1"),
        )
        .sort("unit", "x")
    )
    # A band minus the whole is the band minus the rest, times the rest's share.
    tables = as_tables(bands)
    rest = tables.trials0 / (tables.trials0 + tables.trials1)
    yield result(
        bands,
        "error_deviation",
        tables.gap * rest,
        [bound * rest for bound in newcombe(tables)],
        term=pl.Series(_NAMES).gather(bands["x"]),
        p_value=permutation_p(tables, np.arange(bands.height), bands.height),
        n=tables.trials1,
        method="Newcombe against the other bands; permutation test",
        reason="every note is in this band",
    )

    # With errors as 0 or 1, Spearman's correlation is Pearson's with the mid-ranks of the lengths.
    count = pl.col(COUNT)
    rank = count.cum_sum() - count / 2 - count.sum() / 2
    moments = (
        sizes.sort("note_length")
        .group_by("unit")
        .agg(
            n=count.sum(),
            errors=pl.sum("errors"),
            joint=(rank * pl.col("errors")).sum(),
            spread=(rank * rank * count).sum(),
        )
    )
    moments = data.units.select("unit").join(moments, on="unit", how="left").fill_null(0)
    n, errors, joint, spread = (moments[name].to_numpy().astype(float) for name in ("n", "errors", "joint", "spread"))
    rho = np.clip(ratio(joint, np.sqrt(spread * errors * ratio(n - errors, n))), -1, 1)
    near, freedom = np.clip(rho, -1 + 1e-15, 1 - 1e-15), np.where(n > 3, n, np.nan)
    half = Z / np.sqrt(freedom - 3)
    yield result(
        moments,
        "spearman",
        rho,
        (np.tanh(np.arctanh(near) - half), np.tanh(np.arctanh(near) + half)),
        p_value=2 * stdtr(freedom - 2, -np.abs(near) * np.sqrt((freedom - 2) / (1 - near * near))),
        method="Fisher's z; t-test",
        reason="it needs labelled notes of differing lengths, with both right and wrong answers",
    )
