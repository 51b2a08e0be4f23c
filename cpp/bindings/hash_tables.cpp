// Hash tables: building them, and multi-probe search of their buckets.

#include <numeric>

#include "bitkin/costs.h"
#include "bitkin/hash_tables/buckets.h"
#include "queries.h"
#include "results.h"
#include "stopping.h"

namespace bitkin::bindings {
namespace {

// Table t's key is the t-th run of key_bits bits in a row's code.
py::dict tables_from_codes(const Schema& schema, py::handle given) {
  const auto codes = view<uint8_t>(given, {kAny, schema.code_bytes()}, "codes");
  const size_t n = codes.shape(0), n_tables = schema.n_tables, key_bits = schema.key_bits;
  const size_t directory_bits = HashTable::directory_bits(n, key_bits);
  const size_t n_entries = (size_t{1} << directory_bits) + 1;
  const bool has_keys = directory_bits < key_bits;
  Array<uint32_t> directory({n_tables, n_entries}), rows({n_tables, n}),
      keys({n_tables, has_keys ? n : 0});
  uint32_t *to_directory = directory.mutable_data(), *to_rows = rows.mutable_data(),
           *to_keys = keys.mutable_data();
  run_job(0, [&](Job& job) {
    job.run(n_tables, job.threads_for(costs::kHashTableInsert * n * n_tables), [&](size_t t) {
      std::vector<uint32_t> column(n);
      for (size_t row = 0; row < n; ++row)
        column[row] = code_bits(codes.data() + row * schema.code_bytes(), t * key_bits, key_bits);
      build_hash_table(column.data(), n, key_bits, directory_bits, to_directory + t * n_entries,
                       has_keys ? to_keys + t * n : nullptr, to_rows + t * n);
    });
  });
  py::dict columns("table_directory"_a = directory, "table_rows"_a = rows);
  if (has_keys) columns["table_keys"] = keys;
  return columns;
}

Keying make_keying(size_t n_tables, size_t n_coordinates, float power) {
  require(n_tables > 0 && n_coordinates > 0 && n_coordinates <= kMaxSteps / 2 && power >= 0,
          "a table's key has 1 to 32 coordinates");
  return {n_tables, n_coordinates, power};
}

Array<uint32_t> hash_keys(const Keying& keying, py::handle given) {
  const size_t width = keying.n_tables * keying.n_coordinates;
  const auto projections = view<float>(given, {kAny, width}, "projections");
  const size_t n = projections.shape(0);
  Array<uint32_t> keys({n, keying.n_tables});
  uint32_t* out = keys.mutable_data();
  run_job(0, [&](Job& job) {
    job.for_blocks(n, costs::hash_keys(width), [&](size_t begin, size_t end) {
      for (size_t i = begin * keying.n_tables; i < end * keying.n_tables; ++i)
        out[i] =
            keying.hash_key(projections.data() + i / keying.n_tables * width, i % keying.n_tables);
    });
  });
  return keys;
}

// Returns a query's first n probes, as (cost, table, key).
auto first_probes(const Keying& keying, py::handle given, size_t n) {
  Prober prober(keying);
  prober.start(view<float>(given, {keying.n_tables * keying.n_coordinates}, "projections").data());
  std::vector<std::tuple<float, uint32_t, uint32_t>> probes;
  for (Probe probe; probes.size() < n && prober.next(probe);)
    probes.emplace_back(probe.cost, probe.table, probe.key);
  return probes;
}

// Returns the n cheapest sets of steps, as bit masks over steps that come in order of cost.
std::vector<uint64_t> cheapest_sets(const std::vector<float>& costs,
                                    const std::vector<uint32_t>& coordinates, size_t n) {
  require(costs.size() == coordinates.size() && costs.size() <= kMaxSteps &&
              std::ranges::is_sorted(costs),
          "the steps must be few, and in order of cost");
  std::vector<Step> steps;
  for (uint32_t i = 0; i < costs.size(); ++i)
    steps.push_back({costs[i], i, coordinates[i] % uint32_t{kMaxSteps}});
  ProbeSequence sequence;
  sequence.add_table(0, steps);
  std::vector<uint64_t> sets;
  for (Probe probe; sets.size() < n && sequence.next(probe);) sets.push_back(probe.steps);
  return sets;
}

ShortCodes make_short_codes(py::handle given, double step, double p) {
  const auto array = view<uint32_t>(given, {kAny}, "repeats");
  const std::span repeats(array.data(), size_t(array.size()));
  require(!repeats.empty() && std::ranges::min(repeats) > 0 &&
              std::accumulate(repeats.begin(), repeats.end(), size_t{0}) <= kMaxBits / 4 &&
              step > 1e-100 && step < 1e100 && p > 0 && p <= 2,
          "the short codes are impossible");
  return {repeats, step, p};
}

Array<uint8_t> encode_short(const ShortCodes& short_codes, py::handle given) {
  const auto rows = view<float>(given, {kAny, short_codes.dim()}, "rows");
  const size_t n = rows.shape(0), dim = short_codes.dim(), bytes = short_codes.bytes();
  Array<uint8_t> codes({n, bytes});
  uint8_t* out = codes.mutable_data();
  run_job(0, [&](Job& job) {
    job.for_blocks(n, costs::hash_keys(dim), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i)
        short_codes.encode(rows.data() + i * dim, out + i * bytes);
    });
  });
  return codes;
}

// Returns the estimate from one code to each of some others.
Array<float> estimate_short(const ShortCodes& short_codes, py::handle query, py::handle given) {
  const auto codes = view<uint8_t>(given, {kAny, short_codes.bytes()}, "codes");
  std::vector<uint32_t> rows(codes.shape(0));
  std::iota(rows.begin(), rows.end(), 0);
  Array<float> estimates(rows.size());
  short_codes.estimate(view<uint8_t>(query, {short_codes.bytes()}, "query").data(), codes.data(),
                       rows, estimates.mutable_data());
  return estimates;
}

size_t checked_width(const Snapshot& snapshot, const Keying& keying, bool needs_short_codes) {
  const Schema& schema = snapshot.schema();
  const bool stable = keying.power > 0;
  require(keying.n_tables == schema.n_tables &&
              schema.key_bits == (stable ? 32 : keying.n_coordinates) &&
              every_segment(snapshot,
                            [&](const Segment& segment) {
                              if (segment.tables.empty())
                                return stable && &segment == snapshot.parts().back().segment;
                              return stable ? segment.short_codes || !needs_short_codes
                                            : segment.table_codes != nullptr;
                            }),
          "the tables do not match the keys");
  return stable ? keying.n_tables * keying.n_coordinates : schema.n_bits;
}

// Rows are scored by code if `by_code`, and then shortlisted; otherwise by their true distance.
py::tuple search_buckets(const Snapshot& snapshot, py::handle rows, py::handle projector,
                         const Keying& keying, py::handle given_goal, py::handle given_stages,
                         size_t max_rows, size_t n_threads, bool hamming, bool by_code,
                         float stop_factor, py::handle distances, const ShortCodes* short_codes) {
  const size_t width = checked_width(snapshot, keying, short_codes);
  const ProjectedQueries queries(rows, projector, width);
  const size_t n = queries.rows.n_rows;
  const Stages stages(given_stages, snapshot, n);
  const bool reads_rows = !by_code || stages.rescoring();
  require(!by_code || keying.power == 0, "p-stable tables hold no codes");
  if (reads_rows) require_vectors(snapshot, queries.rows);
  require(!short_codes || (keying.power > 0 && short_codes->dim() == queries.rows.dim &&
                           short_codes->bytes() == snapshot.schema().short_code_bytes()),
          "the short codes do not match the rows");
  if (!stages.probing()) short_codes = nullptr;  // a fixed number of rows are all rescored
  const Goal goal = goal_from(given_goal);
  Results results(snapshot, n, goal, hamming && !reads_rows);
  run_job(n_threads, [&](Job& job) {
    const std::vector<float> projections = queries.project(job, hamming);
    const auto rescorer = make_rescorer(snapshot, queries.rows, distances);
    const BucketFinder finder(snapshot, keying, projections.data(), width, stages.probing(),
                              max_rows, by_code ? nullptr : rescorer.get(), stop_factor,
                              short_codes, queries.rows);
    run_search({snapshot, finder, n, goal, stages.rescoring(), rescorer.get()}, job,
               results.sink(stages.probing()));
  });
  return results.arrays();
}

}  // namespace

void bind_hash_tables(py::module_& module) {
  py::class_<Keying>(module, "Keying")
      .def(py::init(&make_keying), "n_tables"_a, "n_coordinates"_a, "power"_a = 0)
      .def("hash_keys", hash_keys)
      .def("first_probes", first_probes);
  py::class_<ShortCodes>(module, "ShortCodes")
      .def(py::init(&make_short_codes), "repeats"_a, "step"_a, "p"_a)
      .def_property_readonly("n_bytes", &ShortCodes::bytes)
      .def("encode", encode_short)
      .def("estimate", estimate_short)
      .def("limit", &ShortCodes::limit, "distance"_a, "deviations"_a);
  module.def("cheapest_sets", cheapest_sets);
  module.def("tables_from_codes", tables_from_codes);
  module.def("search_buckets", search_buckets, "snapshot"_a, "rows"_a, "projector"_a, "keying"_a,
             "goal"_a, "stages"_a, "max_rows"_a, "n_threads"_a, "hamming"_a = false,
             "by_code"_a = false, "stop_factor"_a = 0, "distances"_a = py::none(),
             "short_codes"_a = py::none());
}

}  // namespace bitkin::bindings
