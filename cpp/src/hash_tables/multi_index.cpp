#include "bitkin/hash_tables/multi_index.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "bitkin/codes/plane_finder.h"
#include "bitkin/costs.h"

namespace bitkin {

MultiIndex::MultiIndex(const Segment& segment, std::span<const uint32_t> places, size_t n_tables,
                       size_t key_bits, Job& job)
    : n_rows_(segment.n_rows),
      code_bytes_(ceil_div(places.size(), 8)),
      key_bits_(key_bits),
      n_sketched_(std::min(n_tables - 1, (32 + key_bits / 2) / key_bits)),
      codes_(n_rows_ * code_bytes_),
      tables_(n_tables) {
  for (uint32_t place : places)
    places_.push_back({uint32_t(place / key_bits), uint32_t{1} << place % key_bits});
  flips_.push_back(0);
  n_flips_[0] = 1;
  for (size_t count = 1, from = 0; count <= kMaxFlips; from = n_flips_[count++ - 1]) {
    for (size_t i = from; i < n_flips_[count - 1]; ++i)
      for (size_t bit = std::bit_width(flips_[i]); bit < key_bits; ++bit)
        flips_.push_back(flips_[i] | uint32_t{1} << bit);
    n_flips_[count] = flips_.size();
  }

  read_planes(segment.planes, segment.slot_rows, n_rows_, codes_.data(), job);
  // Keys are stored table by table, so that building a table reads its keys in sequence.
  std::vector<uint32_t> keys(n_tables * n_rows_);
  for (Table& table : tables_) table.sketches.resize(n_rows_ + kSketchPadding);
  job.for_blocks(n_rows_, costs::hash_keys(places.size()), [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row) {
      uint32_t own[kMaxTables];
      keys_of(code(row), own);
      for (size_t t = 0; t < n_tables; ++t) {
        keys[t * n_rows_ + row] = own[t];
        tables_[t].sketches[row] = sketch_of(own, t);
      }
    }
  });
  job.run(n_tables, job.threads_for(costs::kMultiIndexInsert * keys.size()), [&](size_t t) {
    Table& table = tables_[t];
    uint32_t* column = &keys[t * n_rows_];
    table.directory.resize((size_t{1} << key_bits) + 1);
    table.rows.resize(n_rows_);
    build_hash_table(column, n_rows_, key_bits, key_bits, table.directory.data(), nullptr,
                     table.rows.data());
    std::copy_n(table.sketches.data(), n_rows_, column);
    for (size_t slot = 0; slot < n_rows_; ++slot) table.sketches[slot] = column[table.rows[slot]];
  });
}

size_t MultiIndex::bytes() const {
  return codes_.size() + tables_.size() * 4 * (tables_[0].directory.size() + 2 * n_rows_);
}

void MultiIndex::keys_of(const uint8_t* code, uint32_t* keys) const {
  std::fill_n(keys, tables_.size(), 0);
  for_each_bit(code, places_.size(), true,
               [&](size_t bit) { keys[places_[bit].table] ^= places_[bit].bit; });
}

uint32_t MultiIndex::sketch_of(const uint32_t* keys, size_t table) const {
  uint32_t sketch = 0;
  for (size_t i = 0; i < n_sketched_; ++i) {
    table = table + 1 == tables_.size() ? 0 : table + 1;
    sketch |= keys[table] << i * key_bits_;
  }
  return sketch;
}

// The tables share radius + 1 as quotas. The keys of a row within the radius differ from the
// query's in fewer bits than the quotas' sum. So, by the cycle lemma, there is a table from which
// every cyclic run of tables also differs in fewer bits than its quotas. Probing that table finds
// the row, and its sketch, which holds the keys of the next few tables, passes.
bool MultiIndex::candidates(const uint8_t* code, size_t radius, double nanoseconds,
                            Scratch& scratch) const {
  const size_t n_tables = tables_.size();
  const auto quotas = [&](size_t first, size_t count) {
    return (first + count) * (radius + 1) / n_tables - first * (radius + 1) / n_tables;
  };
  if (ceil_div(radius + 1, n_tables) > kMaxFlips + 1) return false;
  const auto n_probes = [&](size_t t) { return quotas(t, 1) ? n_flips_[quotas(t, 1) - 1] : 0; };
  for (size_t t = 0; t < n_tables; ++t)
    nanoseconds -= costs::multi_index_probes(double(n_probes(t)), 0);
  if (nanoseconds < 0) return false;

  uint32_t keys[kMaxTables];
  keys_of(code, keys);
  for (size_t t = 0; t < n_tables; ++t)
    for (size_t i = 0, n = n_probes(t); i < n; ++i)
      __builtin_prefetch(&tables_[t].directory[keys[t] ^ flips_[i]]);
  scratch.ranges.clear();
  size_t n_slots = 0;
  for (size_t t = 0; t < n_tables; ++t) {
    const Table& table = tables_[t];
    const uint32_t sketch = sketch_of(keys, t), limit = uint32_t(quotas(t, 1 + n_sketched_)) - 1;
    for (size_t i = 0, flipped = 0, n = n_probes(t); i < n; ++i) {
      flipped += i == n_flips_[flipped];
      const uint32_t* entry = &table.directory[keys[t] ^ flips_[i]];
      if (entry[0] == entry[1]) continue;
      scratch.ranges.push_back({&table.sketches[entry[0]], &table.rows[entry[0]],
                                entry[1] - entry[0], sketch, limit - uint32_t(flipped)});
      n_slots += entry[1] - entry[0];
    }
  }
  if ((nanoseconds -= costs::multi_index_probes(0, double(n_slots))) < 0) return false;

  const size_t max_candidates =
      std::min(n_slots, size_t(nanoseconds / costs::kMultiIndexCandidate));
  std::vector<uint32_t>& rows = scratch.rows;
  rows.clear();
  for (size_t done = 0; done < scratch.ranges.size();) {
    uint32_t found[kSketchRoom];
    size_t n_found = 0;
    done += kernels().filter_sketches(&scratch.ranges[done], scratch.ranges.size() - done, found,
                                      n_found);
    rows.insert(rows.end(), found, found + n_found);
    if (rows.size() > max_candidates) return false;
  }
  return true;
}

double MultiIndexFinder::nanoseconds() const {
  return costs::multi_index_query(snapshot_.n_rows(), snapshot_.schema().n_bits);
}

void MultiIndexFinder::find(Task& task) const {
  const Schema& schema = snapshot_.schema();
  const size_t code_bytes = schema.code_bytes(), n_queries = task.collectors.size();
  const bool tanimoto = schema.metric == Metric::kTanimoto;
  const double table_radius = std::min(radius_, guess_);
  const Goal goal{task.collectors.front().k(), radius_};
  MultiIndex::Scratch scratch;
  std::vector<uint32_t> differing;
  std::vector<std::pair<uint32_t, float>> near;
  std::vector<size_t> unanswered;

  for (size_t p = 0; p < tables_.size(); ++p) {
    const Part& part = snapshot_.parts()[p];
    unanswered.clear();
    for (size_t q = 0; q < n_queries; ++q) {
      const uint8_t* code = codes_ + (task.first_query + q) * code_bytes;
      uint32_t ones = 0;
      kernels().count_ones(code, 1, code_bytes, &ones);
      const double bits =
          tanimoto ? schema.weights.max_differing(table_radius, ones) + 1e-6 : table_radius;
      const double scan =
          costs::plane_scan(part.segment->n_rows, std::min<size_t>(ones, schema.n_bits - ones));
      if (!tables_[p] || bits > double(schema.n_bits) ||
          !tables_[p]->candidates(code, size_t(bits), scan * costs::plane_scan_factor(n_queries),
                                  scratch)) {
        unanswered.push_back(q);
        continue;
      }
      size_t n_rows = 0;
      for (uint32_t row : scratch.rows) {
        scratch.rows[n_rows] = row;
        n_rows += part.eligible(row);
      }
      scratch.rows.resize(n_rows);
      for (uint32_t row : scratch.rows) __builtin_prefetch(tables_[p]->code(row));
      differing.resize(scratch.rows.size());
      kernels().hamming_rows(code, tables_[p]->code(0), code_bytes, scratch.rows.data(),
                             scratch.rows.size(), differing.data());
      near.clear();
      for (size_t i = 0; i < differing.size(); ++i) {
        double distance = differing[i];
        if (tanimoto) {
          uint32_t row_ones;
          kernels().count_ones(tables_[p]->code(scratch.rows[i]), 1, code_bytes, &row_ones);
          distance = schema.weights.distance(differing[i], ones, row_ones);
        }
        if (distance <= table_radius) near.emplace_back(scratch.rows[i], float(distance));
      }
      std::sort(near.begin(), near.end());
      near.erase(std::unique(near.begin(), near.end()), near.end());
      for (const auto& [row, distance] : near) part.offer(task.collectors[q], distance, row);
    }
    scan(task, part, unanswered);
    task.checkpoint();
  }
  if (guess_ >= radius_) return;

  unanswered.clear();
  for (size_t q = 0; q < n_queries; ++q) {
    const std::span<Hit> best = task.collectors[q].sorted();
    // Rounding to float32 must not let in a row from just past the guess.
    if (best.size() == goal.k &&
        (tanimoto ? best.back().distance < float(guess_) : best.back().distance <= guess_))
      continue;
    task.collectors[q] = Collector(goal);
    unanswered.push_back(q);
  }
  for (const Part& part : snapshot_.parts()) scan(task, part, unanswered);
}

void MultiIndexFinder::scan(Task& task, const Part& part,
                            const std::vector<size_t>& queries) const {
  if (queries.empty()) return;
  const Snapshot one_part(snapshot_.schema(), {part}, part.segment->n_rows);
  task.delegate(queries, codes_, one_part.schema().code_bytes(), one_part,
                [&](const uint8_t* codes, Task& piece) {
                  PlaneFinder(one_part, codes, radius_).find(piece);
                });
}

}  // namespace bitkin
