"""The cost model: every estimate of time by which Python chooses settings or a way to search.

All are in nanoseconds. They decide results, so they are fixed, and never timed on the user's
machine. They were set by hand from single-thread timings of the data sets in `bench` on a Zen 5
with AVX-512. Only their ratios matter. The core's own estimates decide how many threads to use.
"""

from typing import Any, NamedTuple

from bitkin import _core

SHORTLIST_ROW = 100  # for each row that a scan of codes keeps as a candidate
BUCKET_ROW, BUCKET_PROBE = 8, 40  # for each row and each bucket of a table keyed on code bits
PSTABLE_PROBE = 120
KERNEL_FACTOR = 20  # a kernel distance takes as long as this many Euclidean ones
FRACTIONAL_FACTOR = 20  # for p other than 1 and 2, a feature takes at least this many times as long
POSTINGS_SPEEDUP = 6  # of exact sparse search by column over that by row, on text
SINGLE_SCAN_FACTOR = 4  # a single query waits on memory, and takes this many times its batch time
SCAN_COMPACTION_QUERIES = 200  # copying the eligible codes takes up to about this many scans of all
BUCKET_SKEW = 3  # real codes fill multi-index buckets about this much more than random ones do


class Sizes(NamedTuple):
    """What a search's cost follows from."""

    n_rows: int
    n_eligible: int
    n_read: int  # exact search costs as much as reading this many rows
    row_values: int


class Costs(NamedTuple):
    """The prices that make up one query's time."""

    exact: float  # of exact search instead
    fixed: float
    probe: float  # for each inverted list or bucket
    row: float  # for each row in those
    kept: float  # for each row of the shortlist
    candidate: float  # for each of those that is rescored
    max_probes: int  # past either of these, exact search is quicker than going on
    max_rows: int
    filter_factor: float = 1  # a query usually takes this many times the probes under its filter

    def total(self, probes: Any, rows: Any, shortlist: Any, candidates: Any) -> Any:
        """For numbers or arrays."""
        probing = probes * self.probe + rows * self.row
        return self.fixed + probing + shortlist * self.kept + candidates * self.candidate


EXACT_ONLY = Costs(0, 0, 0, 0, 0, 0, 0, 0)  # no other search is cheaper than exact search


def exact_search(n_rows: float, row_values: int) -> float:
    return n_rows * (1 + 0.03 * row_values)


def rescoring(n_candidates: float, row_values: int) -> float:
    return n_candidates * (25 + 0.1 * row_values)


def ivf(sizes: Sizes, n_weights: int, n_lists: int, n_axes: int, n_bits: int) -> Costs:
    routing = 0.012 * n_weights + 0.003 * (n_lists * n_axes)
    exact, probe, row = exact_search(sizes.n_read, sizes.row_values), 20, 0.0015 * n_bits
    row *= sizes.n_eligible / sizes.n_rows  # a filter is priced as if its lists were compacted
    max_probes = int(exact / (probe + row * sizes.n_rows / n_lists)) + 1
    candidate = 70 + 0.13 * sizes.row_values
    factor = (sizes.n_rows / sizes.n_eligible) ** 0.35  # set on five sets, at 1% to 30% of rows
    return Costs(exact, 1500 + routing, probe, row, 15, candidate, max_probes, sizes.n_rows, factor)


def list_compaction_queries(n_rows: int, n_eligible: int, n_bits: int, dim: int) -> float:
    """Compacting inverted lists to the eligible rows takes what so many single queries save."""
    skipped = (n_rows - n_eligible) * min(1, 15 / n_eligible**0.5)
    saved = min(SINGLE_SCAN_FACTOR * 0.0015 * n_bits * skipped, exact_search(n_eligible, dim))
    return float((2 * n_rows + 0.1 * n_bits * n_eligible) / saved)


def ivf_code_length(n_bits: int, error: float, n_rows: int, dim: int, unlike: bool) -> float:
    """A query at k=10 and a recall of 0.95, if codes lose this share of the residuals' variance.

    The counts of candidates are fitted to three code lengths on each of seven data sets. Queries
    that are `unlike` the rows need far more.
    """
    spare = 2500 * error**1.2 if unlike else 220 * error**2 * max(0.7, n_rows / 1e5) ** 0.6
    scanning = n_bits * (4 + 0.0018 * 15 * n_rows**0.5 + 0.008 * dim)
    return float(scanning + (15 + spare) * (130 + 0.2 * dim))


def hash_scan(sizes: Sizes, n_bits: int, by_hamming: bool, rescores: bool) -> Costs:
    scan = sizes.n_rows * n_bits * (0.0004 if by_hamming else 0.001)
    # Without rescoring, the scan is this index's exact search.
    exact = exact_search(sizes.n_read, sizes.row_values) if rescores else 0
    return Costs(exact, 3000 + scan, 0, 0, SHORTLIST_ROW, rescoring(1, sizes.row_values), 1, 1)


def table_search(sizes: Sizes, layout: Any, n_weights: int, rescores: bool) -> Costs:
    """Of additive codes. Probing lists is priced as a scan of the rows that it usually reads."""
    n_rows = min(sizes.n_rows, 100 * sizes.n_rows**0.5) if layout.n_lists else sizes.n_rows
    fixed = 10_000 + 0.02 * n_weights + 1.5 * layout.n_lists + 0.003 * n_rows * layout.n_bits
    exact = exact_search(sizes.n_read, sizes.row_values) if rescores else 0
    return Costs(exact, fixed, 0, 0, SHORTLIST_ROW, rescoring(1, sizes.row_values), 1, 1)


def _buckets(
    sizes: Sizes, exact: float, probe: float, row: float, scoring: float, kept: float = 0
) -> Costs:
    """Every row of a bucket costs `row`, and an eligible one `scoring` as well."""
    candidate = rescoring(1, sizes.row_values)
    row += scoring * sizes.n_eligible / sizes.n_rows
    # The core counts only the eligible rows of a bucket, but it passes over the others too.
    row *= sizes.n_rows / sizes.n_eligible
    return Costs(
        exact, 3000, probe, row, kept, candidate, int(exact / probe) + 1, int(exact / row) + 1
    )


def hash_buckets(sizes: Sizes, rescores: bool, shortlists: bool) -> Costs:
    """Hash tables are meant for single queries, so exact search is priced as for one."""
    exact = SINGLE_SCAN_FACTOR * exact_search(sizes.n_read, sizes.row_values)
    exact = exact if rescores else sizes.n_rows * BUCKET_ROW
    scoring, kept = (0, SHORTLIST_ROW) if shortlists else (rescoring(1, sizes.row_values), 0)
    return _buckets(sizes, exact, BUCKET_PROBE, BUCKET_ROW, scoring, kept)


def pstable_row(dim: int, has_short_codes: bool) -> float:
    """The first look at a row of a bucket."""
    return 4 + 0.016 * dim if has_short_codes else rescoring(1, dim)


def pstable(sizes: Sizes, p: float, has_short_codes: bool) -> Costs:
    """A single query's exact search reads rows nearly as slowly as rescoring does."""
    row = pstable_row(sizes.row_values, has_short_codes)
    if has_short_codes and p not in (1, 2):  # codes take the same time for any p, but rows do not
        sizes = sizes._replace(row_values=FRACTIONAL_FACTOR * sizes.row_values)
    exact = 0.8 * sizes.n_eligible * rescoring(1, sizes.row_values)
    return _buckets(sizes, exact, PSTABLE_PROBE, 3, row)


def pstable_query(
    n_tables: int, n_hashes: int, n_probes: int, n_rows: float, dim: int, row: float
) -> float:
    """With `n_probes` in each table, which find `n_rows` in all, at a cost of `row` each."""
    hashing = n_tables * (n_probes * PSTABLE_PROBE + n_hashes * (30 + 0.05 * dim))
    return hashing + n_rows * row


def hamming_scan(n_rows: int, n_planes: int, n_queries: int) -> float:
    return _core.scan_nanoseconds(n_rows, n_planes) * (SINGLE_SCAN_FACTOR if n_queries < 8 else 1)


def code_lists(n_rows: int, n_lists: int, n_bits: int) -> Costs:
    """Exact search scans every list. A list's last block, and each centroid, is read in full."""
    row = 0.1 + 0.0007 * n_bits
    probe = 20 + _core.BLOCK_ROWS / 2 * row
    exact = n_lists * probe + n_rows * row
    return Costs(exact, 1500 + 2 * n_lists * row, probe, row, 0, 0, n_lists, n_rows)


def multi_index_query(n_rows: int, n_bits: int, key_bits: int, n_probes: int) -> float:
    n_met = n_probes * BUCKET_SKEW * n_rows / 2**key_bits
    return 200 + n_bits + _core.MultiIndex.probe_nanoseconds(n_probes, n_met)


def multi_index_build(n_rows: int, n_bits: int, n_tables: int) -> float:
    return 1e7 + n_rows * (0.7 * n_bits + 15 * n_tables)
