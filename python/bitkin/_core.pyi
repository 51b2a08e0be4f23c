from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from bitkin._utils.matrices import Array, Matrix

MAX_BITS: int
MAX_MAGNITUDE: float

def simd() -> str: ...
def supported_simd() -> list[str]: ...
def available_cpus() -> int: ...
def cpu_quota(memberships: str, mount: str, /) -> int | None: ...
def memory_quota(memberships: str, mount: str, /) -> int | None: ...
def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any], /) -> Array: ...

# Encoding

MAX_DEGREE: int

class BadValue(ValueError): ...
class NegativeValue(ValueError): ...
class Layer: ...

def check_values(rows: Matrix, /) -> None: ...
def all_within(rows: Array, limit: float, /) -> bool: ...
def affine(weights: Array, centre: Array, bias: Array) -> Layer: ...
def activation(name: str, width: int) -> Layer: ...
def columns(n_inputs: int, features: Array, centre: float, scale: float) -> Layer: ...
def spheres(centres: Array, radii: Array) -> Layer: ...
def convolution(height: int, width: int, weights: Array, bias: Array) -> Layer: ...
def stumps(n_inputs: int, features: Array, thresholds: Array, votes: Array) -> Layer: ...
def kernel(name: str, gamma: float, degree: int, coef0: float, anchors: Matrix) -> Layer: ...
def kernel_distances(
    name: str, gamma: float, degree: int, coef0: float, queries: Matrix, rows: Matrix, /
) -> Array: ...

class Encoder:
    def __init__(self, layers: Sequence[Layer], /) -> None: ...
    @property
    def n_inputs(self) -> int: ...
    @property
    def n_outputs(self) -> int: ...
    def project(self, rows: Matrix, /) -> Array: ...
    def encode(self, rows: Matrix, /) -> Array: ...

# Storage and search

TILE_ROWS: int
BLOCK_ROWS: int

class ResultTooLarge(MemoryError): ...

class Metric(Enum):
    HAMMING = 0
    TANIMOTO = 1
    L2 = 2
    COSINE = 3
    INNER_PRODUCT = 4
    LP = 5
    JACCARD = 6

class Schema:
    def __init__(
        self,
        metric: Metric,
        n_bits: int,
        dim: int,
        n_tables: int = 0,
        key_bits: int = 0,
        n_lists: int = 0,
        p: float = 2,
        centre: Array | None = None,
        weights: tuple[float, float] | None = None,
    ) -> None: ...

class Segment:
    def __init__(self, schema: Schema, columns: dict[str, Array], /) -> None: ...
    def with_compact_lists(self, schema: Schema, mask: Array, /) -> Segment: ...
    def codes_from_planes(self) -> Array: ...
    def rows_from_planes(self, rows: Array) -> Array: ...

class Snapshot:
    def __init__(
        self, schema: Schema, segments: tuple[tuple[Segment, Array], ...], n_live: int, /
    ) -> None: ...
    def __len__(self) -> int: ...
    def __contains__(self, id: int, /) -> bool: ...
    def masked_like(self, other: Snapshot, /) -> Snapshot: ...
    def locate(self, ids: Array, /) -> Array: ...
    def restrict(self, ids: Array, /) -> Snapshot: ...
    def exclude(self, ids: Array, /) -> Snapshot: ...
    def masks(self) -> list[tuple[Array, int]]: ...
    def skipping_empty_lists(self, row_lists: list[Array], /) -> Snapshot: ...
    def with_compact_lists(self) -> Snapshot: ...

def reverse_bits(codes: Array) -> None: ...
def decode_hex(text: Array, starts: Array, codes: Array, /) -> Array: ...
def planes_from_codes(schema: Schema, codes: Array, /) -> dict[str, Array]: ...
def decode(schema: Schema, columns: dict[str, Array], n_rows: int, /) -> Array: ...
def inverse_norms(rows: Matrix, /) -> Array: ...

RECORD_FIELDS: int
EVIDENCE_FEATURES: int

class MissPredictor:
    HIDDEN: int
    def __init__(
        self,
        weights: Array,
        biases: Array,
        output_weights: Array,
        output_bias: float,
        distance_unit: float,
    ) -> None: ...

class StopRule:
    def __init__(
        self,
        predictor: MissPredictor | None,
        k: int,
        n_hits: int,
        min_units: int,
        max_units: int,
        tolerance: float = 0,
        give_up: float = 0,
        growth: float = 0,
        usual_units: int = ...,
        usual_nearest: float = 0,
        usual_furthest: float = ...,
    ) -> None: ...

type _Stages = tuple[StopRule | None, StopRule | None, Array]
type _Distances = Callable[[int, Array], Array]

# A search.results.Goal. Searches give (distances, ids), after offsets if there is no k.
type _Goal = tuple[int | None, float]

def search_codes(
    snapshot: Snapshot,
    codes: Array,
    goal: _Goal,
    n_threads: int,
    weights: tuple[float, float] | None = None,
) -> tuple[Array, ...]: ...
def search_exact(
    snapshot: Snapshot, rows: Matrix, goal: _Goal, n_threads: int, /
) -> tuple[Array, ...]: ...
def search_hashed(
    snapshot: Snapshot,
    rows: Matrix,
    projector: Encoder | Array,
    hamming: bool,
    goal: _Goal,
    stages: _Stages | None,
    distances: _Distances | None,
    n_threads: int,
    /,
) -> tuple[Array, ...]: ...

class Postings:
    def __init__(self, schema: Schema, segment: Segment, /) -> None: ...
    @property
    def nbytes(self) -> int: ...

def search_postings(
    snapshot: Snapshot,
    postings: Sequence[Postings | None],
    rows: Matrix,
    goal: _Goal,
    n_threads: int,
    /,
) -> tuple[Array, ...]: ...

# Bucket tables

class Keying:
    def __init__(self, n_tables: int, n_coordinates: int, power: float = 0) -> None: ...
    def hash_keys(self, projections: Array, /) -> Array: ...
    def first_probes(self, projections: Array, n: int, /) -> list[tuple[float, int, int]]: ...

class ShortCodes:
    def __init__(self, repeats: Array, step: float, p: float) -> None: ...
    @property
    def n_bytes(self) -> int: ...
    def encode(self, rows: Matrix, /) -> Array: ...
    def estimate(self, query: Array, codes: Array, /) -> Array: ...
    def limit(self, distance: float, deviations: float) -> float: ...

def cheapest_sets(costs: list[float], coordinates: list[int], n: int, /) -> list[int]: ...
def tables_from_codes(schema: Schema, codes: Array, /) -> dict[str, Array]: ...
def search_buckets(
    snapshot: Snapshot,
    rows: Matrix,
    projector: Encoder | Array,
    keying: Keying,
    goal: _Goal,
    stages: _Stages | None,
    max_rows: int,
    n_threads: int,
    hamming: bool = False,
    by_code: bool = False,
    stop_factor: float = 0,
    distances: _Distances | None = None,
    short_codes: ShortCodes | None = None,
) -> tuple[Array, ...]: ...

# Multi-index tables and joins

class MultiIndex:
    MAX_FLIPS: int
    MAX_KEY_BITS: int
    def __init__(
        self, segment: Segment, places: Array, n_tables: int, key_bits: int, n_threads: int, /
    ) -> None: ...
    @property
    def nbytes(self) -> int: ...
    @staticmethod
    def probe_nanoseconds(n_probes: float, n_slots: float, /) -> float: ...

def scan_nanoseconds(n_rows: int, n_planes: int, /) -> float: ...
def search_multi_index(
    snapshot: Snapshot,
    tables: Sequence[MultiIndex | None],
    codes: Array,
    goal: _Goal,
    guess: float,
    n_threads: int,
    /,
) -> tuple[Array, ...]: ...
def number_distinct(codes: Array, /) -> Array: ...
def join_kept(owners: Array, first_row: int, offsets: Array, rows: Array, /) -> None: ...
def join_components(parents: Array, left: Array, right: Array, /) -> None: ...
def hash_names(names: Array, name_starts: Array, /) -> Array: ...
def check_result_size(n_results: float, bytes_each: float, remedy: str, /) -> None: ...

# Texts and sets

SKETCH_BYTES: int
CODE_POINTS: int
STANDS_ALONE: int
NEEDS_CONTEXT: int

def code_points(starts: Array, bytes: Array, /) -> list[int]: ...
def texts_needing_context(starts: Array, bytes: Array, table: Array, /) -> list[int]: ...
def shingle(
    starts: Array, bytes: Array, table: Array, ngram: int, by_character: bool, n_threads: int, /
) -> tuple[Array, Array]: ...
def distinct_members(starts: Array, members: Array, n_threads: int, /) -> tuple[Array, Array]: ...
def sketch_sets(
    starts: Array, members: Array, n_bins: int, seed: int, n_threads: int, /
) -> Array: ...
def set_digests(starts: Array, members: Array, n_threads: int, /) -> Array: ...

class BandTables:
    MAX_WIDTH: int
    def __init__(self, segment: Segment, banding: tuple[int, int], n_threads: int, /) -> None: ...
    @property
    def nbytes(self) -> int: ...

def search_sets(
    snapshot: Snapshot,
    tables: list[BandTables | None],
    queries: Segment,
    query_rows: Array,
    goal: _Goal,
    banding: tuple[int, int],
    max_similarities: Array,
    n_threads: int,
    /,
) -> tuple[Array, ...]: ...

# Additive codes

CODEWORDS: int
MAX_ADDITIVE_BYTES: int

def beam_search(
    codewords: Array,
    offsets: Array,
    penalties: Array,
    usual_errors: Array,
    demotion: float,
    levels: Array,
    width: int,
) -> Layer: ...

class TableMap:
    def __init__(
        self,
        weights: Array,
        bias: Array,
        centroids: Array | None = None,
        biases: Array | None = None,
        int8: bool = False,
    ) -> None: ...

def search_tables(
    snapshot: Snapshot,
    map: TableMap,
    rows: Matrix,
    projector: Encoder | Array,
    goal: _Goal,
    stages: _Stages | None,
    tolerance: float,
    min_rows: int,
    distances: _Distances | None,
    n_threads: int,
    /,
) -> tuple[Array, ...]: ...

# Inverted lists of codes

class CodeCentroids:
    MAX_BITS: int
    def __init__(self, n_bits: int, planes: Array, scales: Array, spread: float) -> None: ...
    def nearest(self, codes: Array, /) -> Array: ...

class PreparedCodeSearch(PreparedSearch):  # only its `run` is alike
    def __init__(self, centroids: CodeCentroids, probing: StopRule | None, /) -> None: ...

def fill_code_lists(starts: Array, codes: Array, /) -> Array: ...
def read_code_lists(schema: Schema, segment: Segment, slots: Array, /) -> Array: ...
def search_code_lists(
    snapshot: Snapshot,
    centroids: CodeCentroids,
    queries: Matrix,
    goal: _Goal,
    stages: _Stages | None,
    n_threads: int,
    /,
) -> tuple[Array, ...]: ...

# Inverted lists

type _Allocate = Callable[[Sequence[int], np.dtype[Any]], Array]

class IvfCodec:
    UNUSED: int
    def __init__(
        self,
        schema: Schema,
        axes: Array,
        mean: Array,
        centroids: Array,
        int8: bool,
        spreads: Array,
        outside: float,
        bits: Array,
    ) -> None: ...
    @property
    def row_bytes(self) -> int: ...
    def encode(self, rows: Matrix, /) -> Array: ...

class PreparedSearch:
    def __init__(
        self, codec: IvfCodec, probing: StopRule | None, rescoring: StopRule | None, /
    ) -> None: ...
    def run(self, snapshot: Snapshot, query: Array, /) -> tuple[Array, Array] | None: ...

def nearest_centroids(centroids: Array, int8: bool, points: Array, /) -> Array: ...
def cluster_sums(rows: Array, clusters: Array, k: int, /) -> Array: ...
def lists_from_codes(schema: Schema, codes: Array, allocate: _Allocate, /) -> dict[str, Array]: ...
def codes_from_lists(schema: Schema, segment: Segment, allocate: _Allocate, /) -> Array: ...
def search_ivf(
    snapshot: Snapshot,
    codec: IvfCodec,
    rows: Matrix,
    goal: _Goal,
    stages: _Stages | None,
    n_threads: int,
    /,
) -> tuple[Array, ...]: ...
