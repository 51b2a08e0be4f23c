#pragma once
// The core's cost model: rough single-thread times, in nanoseconds unless a name says otherwise.
//
// These estimates change only speed. They decide how many threads a job gets, how its work is cut
// into blocks, and whether an exact search of codes uses multi-index tables or a scan. The
// estimates that decide results are in python/bitkin/search/costs.py.
//
// Every figure was set by hand, and none is timed on the user's machine.

#include <cstddef>

namespace bitkin::costs {

// ---- Threads ----

// Handing less work than this to another thread takes longer than it saves.
constexpr double kMinWorkPerThread = 20e3;
// Work is cut into blocks of at most about this much, so that Ctrl-C is noticed between them.
constexpr double kMaxWorkPerBlock = 2e6;

// ---- Selecting and rescoring ----

constexpr double kKeepHit = 100;              // to select, sort and return one of the k best hits
constexpr double kRescoreRowInPython = 1000;  // through a distance function written in Python
constexpr size_t kSparseRowValues = 1000;     // a sparse row is priced as this many dense values

constexpr double rescore_row(double row_values) { return 20 + 0.1 * row_values; }

// ---- Texts and sets ----

constexpr double kShingleByte = 3, kBandRow = 15;

constexpr double sketch_set(size_t n_members, size_t n_bins) {
  return 2.0 * double(n_members) + 10.0 * double(n_bins);
}

constexpr double set_query(size_t n_scanned, size_t n_bands) {
  return 500 + 4.0 * double(n_scanned) + 30.0 * double(n_bands);
}

// ---- One query that scans every row ----

constexpr double exact_query(size_t n_rows, double row_values) {
  return 200 + double(n_rows) * (1 + 0.05 * row_values);
}

constexpr double postings_query(size_t n_rows) { return 1000 + 3.0 * double(n_rows); }

constexpr double table_query(size_t n_rows, size_t code_bytes) {
  return double(code_bytes) * (1000 + 0.02 * double(n_rows));
}

constexpr double block_query(size_t n_rows, size_t code_bytes) {
  return 1000 + double(n_rows) * double(code_bytes) * 0.012;
}

// The time that one query of a large batch takes to read `n_planes` bit planes.
constexpr double plane_scan(size_t n_rows, size_t n_planes) {
  return double(n_rows) * double(n_planes + 8) * 8e-4;
}

// A small batch shares few of its reads, so each query waits on memory and is this much slower.
constexpr double plane_scan_factor(size_t n_queries) { return n_queries < 8 ? 4 : 1; }

// This prices a single query, which reads at most half of the bit planes.
constexpr double plane_query(size_t n_rows, size_t n_bits) {
  return 300 + plane_scan_factor(1) * plane_scan(n_rows, n_bits / 2);
}

// ---- One query that probes inverted lists or hash tables ----

// The query is assumed to probe and rescore twice the minimum that its stop rules allow.
constexpr double ivf_query(size_t n_rows, size_t n_lists, size_t n_bits, size_t dim,
                           size_t min_probes, size_t min_rescored) {
  const double n_scanned = 2.0 * double(min_probes) * double(n_rows) / double(n_lists);
  return 3000 + 0.002 * n_scanned * double(n_bits) +
         2.0 * double(min_rescored) * rescore_row(double(dim));
}

// A search of buckets is assumed to find this many rows for each probe that it must make.
constexpr double kRowsPerMinProbe = 40;
constexpr double kScoreBucketCode = 6;  // for one row's quantization distance

constexpr double bucket_query(double n_rows, double per_row) { return 2000 + n_rows * per_row; }

constexpr double kMultiIndexCandidate = 15;  // to check the code of a row that passes its sketch

// The time to probe multi-index buckets that hold `n_slots` rows in all.
constexpr double multi_index_probes(double n_probes, double n_slots) {
  return 25 * n_probes + 0.3 * n_slots;
}

constexpr double multi_index_query(size_t n_rows, size_t n_bits) {
  return 2000 + plane_query(n_rows, n_bits) / 50;
}

// ---- Encoding one row ----

constexpr double kMultiplyAdd = 0.02;

// An encoder's layers are priced in multiply-adds. These give the equivalents of other work.
constexpr double kInputMultiplyAdds = 8;           // to read and check one input value
constexpr double kActivationMultiplyAdds = 30;     // for one value of an activation
constexpr double kGatherMultiplyAdds = 50;         // to pick one column out of a row
constexpr double kHistogramTermMultiplyAdds = 10;  // for one term of a chi2 or intersection kernel

constexpr double ivf_encode_row(size_t dim, size_t n_axes) {
  return 1000 + kMultiplyAdd * double(dim * n_axes);
}

constexpr double nearest_centroid(size_t n_centroids, size_t n_axes) {
  return 0.005 * double(n_centroids * n_axes);
}

// The time for one row's kernel distances to some queries that hold `n_values` in all.
constexpr double kernel_distances(size_t n_queries, size_t n_values) {
  return double(n_values + 20 * n_queries);
}

// The time for one row's keys in all hash tables, from this many code bits or projections.
constexpr double hash_keys(size_t n_inputs) { return double(n_inputs); }

constexpr double decode_hex(size_t code_bytes) { return 5 + double(code_bytes) / 4; }
constexpr double reverse_bits(size_t code_bytes) { return double(code_bytes) / 10; }

// ---- Building a segment ----

constexpr double kHashTableInsert = 20;   // for one row in one hash table
constexpr double kMultiIndexInsert = 10;  // the same, when the row's key is already known

// The time to convert one tile of codes to or from bit planes.
constexpr double transpose_tile(size_t n_bits) { return 30.0 * double(n_bits); }

}  // namespace bitkin::costs
