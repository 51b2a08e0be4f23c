#include "bitkin/routing/cell_finder.h"

#include <cfloat>
#include <cmath>
#include <numeric>

#include "bitkin/rescore/exact.h"
#include "bitkin/routing/selection.h"

namespace bitkin {
namespace {

constexpr size_t kReadPast = 16;  // the selection kernels read and write whole vectors
constexpr size_t kOverflow = 64;  // hits that one step of the scan can add
constexpr size_t kFinishedAtOnce = 32;
constexpr size_t kSampledCells = 4, kSampledSlots = 32;
constexpr double kLeastFairShare = 0.5;  // of the filter's share of all rows, near a query

template <class T>
using Buffer = Eigen::Matrix<T, Eigen::Dynamic, 1>;  // aligned, and not cleared

struct Visit {
  uint32_t cell;
  CellVisit visit;
};

// Fresh pages cost a batch a tenth of its time, so each thread keeps its largest arrays.
struct Workspace {
  static constexpr size_t kMostKept = size_t{1} << 21;  // values in one array

  Buffer<uint8_t> tables;
  Buffer<float> estimates;
  Buffer<uint32_t> slots;
  Buffer<uint64_t> visits;
  std::vector<CellQuery> queries;
  std::vector<Visit> nearest, others;
};

template <class T>
T* at_least(Buffer<T>& buffer, size_t size) {
  if (size_t(buffer.size()) < size) buffer.resize(size);
  return buffer.data();
}

}  // namespace

class CellFinder::Search {
 public:
  Search(const CellFinder& finder, Task& task, Workspace& space)
      : finder_(finder),
        task_(task),
        n_queries_(task.collectors.size()),
        n_cells_(finder.coder_.centres().size()),
        code_bytes_(finder.coder_.n_bits() / 8),
        candidates_(std::min(finder.effort_.candidates, task.snapshot.n_eligible())),
        capacity_(round_up(2 * candidates_ + 16 + kOverflow + kReadPast, 16)),
        filtered_(task.snapshot.n_eligible() < task.snapshot.n_rows()),
        tables_(at_least(space.tables, n_queries_ * code_bytes_ * 32)),
        estimates_(at_least(space.estimates, n_queries_ * capacity_)),
        slots_(at_least(space.slots, n_queries_ * capacity_)),
        sorted_(space.visits),
        queries_(space.queries),
        nearest_(space.nearest),
        others_(space.others) {
    queries_.resize(n_queries_);
    homes_.resize(n_queries_);
    nearest_.clear();
    others_.clear();
    first_slots_.push_back(0);
    for (const Part& part : task.snapshot.parts())
      first_slots_.push_back(first_slots_.back() + part.segment->cells.n_slots);
    if (first_slots_.back() > UINT32_MAX) throw std::length_error("the index has too many rows");
  }

  void run() {
    route();
    // The nearest cell comes first, and sets a limit that keeps the others' hits few.
    scan(nearest_);
    for (CellQuery& query : queries_) keep_best(query, candidates_, candidates_ + candidates_ / 8);
    scan(others_);
    finish();
  }

 private:
  // Where a query would be as a row.
  struct Home {
    uint32_t cell;
    float factor;
  };

  void route() {
    const size_t most = std::min(n_queries_, CellCoder::Queries::kMost),
                 stride = finder_.coder_.centres().stride();
    CellCoder::Queries points(finder_.coder_, most);
    Buffer<float> near_scores(stride + kReadPast);
    Buffer<uint32_t> near_cells(stride + kReadPast);
    const Kernels& kernel = kernels();
    for (size_t q = 0; q < n_queries_; ++q) {
      const size_t i = q % most, query = task_.first_query + q;
      if (i == 0)
        points.load(finder_.queries_.slice(query, query + std::min(most, n_queries_ - q)));
      queries_[q] = {.limit = FLT_MAX,
                     .room = uint32_t(capacity_ - kOverflow - kReadPast),
                     .wanted = uint32_t(candidates_),
                     .estimates = &estimates_[q * capacity_],
                     .slots = &slots_[q * capacity_]};
      points.fill(i, &tables_[q * code_bytes_ * 32], queries_[q]);

      // The best of every 64th cell bounds the lag, and leaves few cells to settle it among.
      alignas(64) float minima[kCellGroup];
      kernel.lane_minima(points.scores(i), stride, minima);
      const float best = Eigen::Map<Eigen::Vector<float, kCellGroup>>(minima).minCoeff();
      const float budget = std::clamp(finder_.effort_.reach * points.scale(i, best), 1e-30f, 1e37f);
      float lag = widest_lag(minima, kCellGroup, best, budget, budget);
      size_t n = kernel.keep_at_most(points.scores(i), nullptr, n_cells_, best + lag,
                                     near_scores.data(), near_cells.data());
      if (n > kCellGroup / 4) {
        lag = widest_lag(near_scores.data(), n, best, budget, lag);
        n = kernel.keep_at_most(near_scores.data(), near_cells.data(), n, best + lag,
                                near_scores.data(), near_cells.data());
      }
      if (filtered_ && is_unfair(near_scores.data(), near_cells.data(), n))
        continue;  // searched exactly
      const size_t old_size = others_.size();
      others_.resize(old_size + n);
      Visit *out = others_.data() + old_size, *first = out;
      for (size_t j = 0; j < n; ++j) {
        out[j] = {near_cells[j], {uint32_t(q), near_scores[j] - best}};
        first = near_scores[j] == best ? out + j : first;
      }
      if (n == 0) continue;
      homes_[q] = {first->cell, points.own_factor(i, first->cell)};
      nearest_.push_back(*first);
      *first = others_.back();
      others_.pop_back();
    }
  }

  // Whether the filter is much thinner around this query than overall. Then its neighbours are far
  // off, and no effort that was measured on the whole index says how far.
  bool is_unfair(const float* scores, const uint32_t* cells, size_t n) const {
    std::vector<Hit> near(n);
    for (size_t j = 0; j < n; ++j) near[j] = {scores[j], cells[j], cells[j]};
    const double share = double(task_.snapshot.n_eligible()) / double(task_.snapshot.n_rows());
    n = std::min(n, std::max(kSampledCells, size_t(1 / share)));
    std::nth_element(near.begin(), near.begin() + n - (n > 0), near.end());
    size_t n_seen = 0, n_eligible = 0;
    for (const Hit& cell : std::span(near).first(n)) {
      for (const Part& part : task_.snapshot.parts()) {
        const CellSlots& slots = part.segment->cells;
        const size_t begin = slots.starts[cell.position], end = slots.starts[cell.position + 1];
        for (size_t slot = begin; slot < end; slot += 1 + (end - begin) / kSampledSlots, ++n_seen)
          n_eligible += part.eligible(slots.rows[slot]);
      }
    }
    return double(n_eligible) + 1 < kLeastFairShare * share * double(n_seen);
  }

  void scan(const std::vector<Visit>& visits) {
    // Runs of visits to one cell. A few queries share too little to be worth sorting.
    std::vector<uint32_t> cells, ends;
    auto* sorted = reinterpret_cast<CellVisit*>(at_least(sorted_, visits.size()));
    if (n_queries_ < 8) {
      for (size_t i = 0; i < visits.size(); ++i) {
        cells.push_back(visits[i].cell);
        ends.push_back(uint32_t(i + 1));
        sorted[i] = visits[i].visit;
      }
    } else {
      std::vector<uint32_t> next(n_cells_);
      for (const Visit& visit : visits) ++next[visit.cell];
      uint32_t end = 0;
      for (uint32_t cell = 0; cell < n_cells_; ++cell) {
        if (next[cell] == 0) continue;
        cells.push_back(cell);
        ends.push_back(end += next[cell]);
        next[cell] = end - next[cell];
      }
      for (const Visit& visit : visits) sorted[next[visit.cell]++] = visit.visit;
    }

    for (size_t p = 0; p < task_.snapshot.parts().size(); ++p) {
      const Part& part = task_.snapshot.parts()[p];
      const CellSlots& slots = part.segment->cells;
      for (size_t i = 0, begin = 0; i < cells.size(); begin = ends[i++]) {
        if (i % 64 == 63) task_.job.checkpoint();
        const size_t first = slots.starts[cells[i]], size = slots.starts[cells[i] + 1] - first;
        if (size == 0) continue;
        const size_t following = cells[std::min(i + 1, cells.size() - 1)];
        kernels().scan_cell({.codes = slots.codes + first * code_bytes_,
                             .constants = slots.constants + first,
                             .factors = slots.factors + first,
                             .rows = slots.rows + first,
                             .n_slots = size,
                             .code_bytes = code_bytes_,
                             .first_slot = first_slots_[p] + first,
                             .eligible = filtered_ ? part.mask : nullptr,
                             .next_first = ptrdiff_t(slots.starts[following]) - ptrdiff_t(first),
                             .next_size = slots.starts[following + 1] - slots.starts[following],
                             .visits_end = sorted + visits.size(),
                             .queries = queries_.data(),
                             .shrink =
                                 [](CellQuery& query) {
                                   keep_best(query, query.wanted, query.wanted + query.wanted / 4);
                                 }},
                            sorted + begin, ends[i] - begin);
      }
    }
  }

  // Returns the row's address in `rows`, and its part.
  std::pair<const uint32_t*, const Part*> locate(uint32_t slot) const {
    size_t p = 0;
    while (slot >= first_slots_[p + 1]) ++p;
    const Part& part = task_.snapshot.parts()[p];
    return {part.segment->cells.rows + (slot - first_slots_[p]), &part};
  }

  // Estimates are noisy, but a stored row as the query must find itself.
  void add_twins(CellQuery& query, Home home, size_t most) const {
    for (size_t p = 0; p < task_.snapshot.parts().size(); ++p) {
      const Part& part = task_.snapshot.parts()[p];
      const CellSlots& slots = part.segment->cells;
      const size_t begin = slots.starts[home.cell], end = slots.starts[home.cell + 1];
      int n_equal = 0;
      for (size_t slot = begin; slot < end; ++slot) n_equal += slots.factors[slot] == home.factor;
      for (size_t slot = begin; n_equal > 0 && slot < end && most > 0; ++slot) {
        if (slots.factors[slot] != home.factor || slots.constants[slot] == kInfinity ||
            !part.eligible(slots.rows[slot]))
          continue;
        --most;
        uint32_t* last = query.slots + query.size;
        *last = uint32_t(first_slots_[p] + slot);
        query.size += std::find(query.slots, last, *last) == last;
      }
    }
  }

  // Each step runs over many queries, so that the cache misses of one hide behind the next.
  void finish_queries(size_t begin, size_t end, std::vector<size_t>& unanswered) {
    const size_t k = task_.collectors[0].k();
    for (size_t q = begin; q < end; ++q) {
      CellQuery& query = queries_[q];
      const CellSlots& largest = task_.snapshot.parts()[0].segment->cells;
      for (size_t slot = largest.starts[homes_[q].cell]; slot < largest.starts[homes_[q].cell + 1];
           slot += 16)
        __builtin_prefetch(largest.factors + slot);
      keep_best(query, candidates_, candidates_);
      if (finder_.rescores_ && query.size < (k == kEveryHit ? 1 : k)) {
        unanswered.push_back(q);
        query.size = 0;
      } else if (finder_.rescores_) {
        add_twins(query, homes_[q], std::min(k, kOverflow));
      }
      for (size_t i = 0; i < query.size; ++i) __builtin_prefetch(locate(query.slots[i]).first);
    }
    std::vector<Hit> hits((end - begin) * (candidates_ + std::min(k, kOverflow)));
    size_t ends[kFinishedAtOnce], n_hits = 0;
    for (size_t q = begin; q < end; ends[q++ - begin] = n_hits) {
      for (size_t i = 0; i < queries_[q].size; ++i) {
        const auto [row, part] = locate(queries_[q].slots[i]);
        hits[n_hits++] = {queries_[q].estimates[i], uint32_t(part->first + *row), 0};
      }
    }
    if (finder_.rescores_)
      ExactDistances(task_.snapshot, finder_.queries_)
          .rescore(task_.first_query + begin, {ends, end - begin}, {hits.data(), n_hits});

    const Hit* hit = hits.data();
    for (size_t q = begin; q < end; ++q) {
      CellQuery& query = queries_[q];
      for (size_t i = 0; i < query.size; ++i, ++hit) {
        query.estimates[i] = hit->distance;
        query.slots[i] = hit->position;
      }
      if (k < query.size) keep_within(query, k, k + 1);
      for (size_t i = 0; i < query.size; ++i) {
        const Part& part = task_.snapshot.part_at(query.slots[i]);
        part.offer(task_.collectors[q], query.estimates[i], query.slots[i] - part.first);
      }
    }
  }

  void finish() {
    std::vector<size_t> unanswered;
    for (size_t q = 0; q < n_queries_; q += kFinishedAtOnce) {
      if (q > 0) task_.checkpoint();
      finish_queries(q, std::min(n_queries_, q + kFinishedAtOnce), unanswered);
    }
    const size_t dim = finder_.queries_.dim;
    task_.delegate(unanswered, finder_.queries_.values, dim, task_.snapshot,
                   [&](const float* rows, Task& piece) {
                     ExactDistances(task_.snapshot, {unanswered.size(), dim, rows}).find(piece);
                   });
  }

  const CellFinder& finder_;
  Task& task_;
  const size_t n_queries_, n_cells_, code_bytes_, candidates_, capacity_;
  const bool filtered_;
  uint8_t* tables_;
  float* estimates_;
  uint32_t* slots_;
  Buffer<uint64_t>& sorted_;
  std::vector<CellQuery>& queries_;
  std::vector<Visit>&nearest_, &others_;
  std::vector<Home> homes_;
  std::vector<size_t> first_slots_;  // slots are numbered through all the parts
};

double CellFinder::nanoseconds() const {
  return 3000 + 0.002 * double(effort_.rows * coder_.n_bits()) +
         double(effort_.candidates) * (20 + 0.1 * double(coder_.dim()));
}

size_t CellFinder::block() const {
  return std::clamp<size_t>((size_t{1} << 18) / effort_.candidates, 1, 1024);
}

void CellFinder::find(Task& task) const {
  // Taken rather than borrowed: a signal handler may search in the middle of a search.
  thread_local Workspace kept;
  Workspace space = std::move(kept);
  Search(*this, task, space).run();
  if (std::max(size_t(space.estimates.size()), space.others.capacity()) <= Workspace::kMostKept)
    kept = std::move(space);
}

void cell_reaches(const CellCoder& coder, const Matrix& queries, float* reaches, Job& job) {
  const size_t n_cells = coder.centres().size();
  job.for_blocks(queries.n_rows, 50.0 * n_cells, [&](size_t begin, size_t end) {
    CellCoder::Queries points(coder, 1);
    for (size_t q = begin; q < end; ++q) {
      points.load(queries.slice(q, q + 1));
      Collector cells({n_cells});
      for (uint32_t cell = 0; cell < n_cells; ++cell)
        cells.offer({points.scores(0)[cell], cell, cell});
      const std::span<Hit> order = cells.sorted();
      std::fill_n(reaches + q * n_cells, n_cells, kInfinity);
      for (size_t rank = 0; rank < order.size(); ++rank)
        reaches[q * n_cells + order[rank].position] = float(rank + 1) *
                                                      (order[rank].distance - order[0].distance) /
                                                      points.scale(0, order[0].distance);
    }
  });
}

}  // namespace bitkin
