#include "bitkin/additive/finder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "bitkin/costs.h"
#include "bitkin/search/selection.h"

namespace bitkin {
namespace {

constexpr size_t kCachedCodeBytes = 16384;  // stays in L1 while a task's queries scan it
constexpr size_t kFirstStepRows = 128, kMaxStepRows = 2048;
constexpr float kMaxCost = 1e30f;  // a query far beyond the training set's rows may overflow
// The 8-bit tables are scaled again when the bound falls below this share of its old value.
constexpr float kRequantizeBelow = 0.75f;
// These three were set by hand. The stop rule watches enough of the best rows to expect this many
// late ones at its tolerance.
constexpr double kLateHitsWatched = 2;
constexpr size_t kMinLists = 6, kMaxWatched = 2000;

class QueryTables {
 public:
  QueryTables(float* costs, size_t n_bytes)
      : costs_(costs), n_bytes_(n_bytes), rounded_(n_bytes * kCodewords) {
    for (size_t i = 0; i < rounded_.size(); ++i)
      costs[i] = std::abs(costs[i]) < kMaxCost ? costs[i] : kMaxCost;
    for (size_t byte = 0; byte < n_bytes; ++byte) {
      Eigen::Map<Eigen::Array<float, kCodewords, 1>> table(costs + byte * kCodewords);
      table -= table.minCoeff();
      max_cost_ = std::max(max_cost_, table.maxCoeff());
    }
  }

  float exact(const uint8_t* code, size_t stride) const {
    float sum = 0;
    for (size_t byte = 0; byte < n_bytes_; ++byte)
      sum += costs_[byte * kCodewords + code[byte * stride]];
    return sum;
  }

  // Costs are rounded down, so every row within the bound passes.
  BlockQuery within(float bound) {
    if (const float top = std::clamp(bound, 1e-30f, max_cost_); top < kRequantizeBelow * top_) {
      const float scale = scale_ = 255 / (top_ = top);
      const float* costs = costs_;
      uint8_t* rounded = rounded_.data();
      for (size_t i = 0, n = rounded_.size(); i < n; ++i)
        rounded[i] = uint8_t(int32_t(std::min(costs[i] * scale, 255.0f)));
    }
    // The margin covers the rounding of the float sum.
    return {rounded_.data(), uint16_t(std::clamp(bound * scale_ * 1.0001f, 0.0f, 65535.0f))};
  }

 private:
  const float* costs_;
  size_t n_bytes_;
  std::vector<uint8_t> rounded_;
  float max_cost_ = 1e-30f, top_ = kInfinity, scale_ = 0;
};

RowMajorMatrix costs_of(const TableMap& map, const Matrix& points) {
  RowMajorMatrix costs(points.n_rows, map.costs.stride());
  map.costs.dots(points, costs.data());
  return costs;
}

}  // namespace

double TableScanFinder::nanoseconds() const {
  return costs::table_query(snapshot_.n_rows(), snapshot_.schema().code_bytes());
}

void TableScanFinder::find(Task& task) const {
  const size_t n = task.collectors.size(), n_bytes = snapshot_.schema().code_bytes();
  RowMajorMatrix costs = costs_of(map_, points_.slice(task.first_query, task.first_query + n));
  std::vector<QueryTables> tables;
  std::vector<BlockQuery> queries;
  tables.reserve(n);
  for (size_t q = 0; q < n; ++q)
    queries.push_back(
        tables.emplace_back(&costs(q, 0), n_bytes).within(task.collectors[q].bound().distance));
  const size_t max_rows = round_up(ceil_div(kCachedCodeBytes, n_bytes), kBlockRows);
  std::vector<BlockReport> reports(n * max_rows / kMinReportRows + 1);
  size_t n_scanned = 0;
  task.for_each_run([&](const Part& part, size_t begin, size_t end) {
    // The first steps are short, because every row passes until the collectors have bounds.
    for (size_t n_rows; begin < end; begin += n_rows, n_scanned += n_rows) {
      n_rows = round_up(std::min({std::max(n_scanned, kFirstStepRows), max_rows, end - begin}),
                        kBlockRows);
      const uint8_t* blocks = part.segment->blocks + begin * n_bytes;
      const BlockReport* last =
          kernels().scan_tables({blocks, n_rows, n_bytes}, queries.data(), n, reports.data());
      for (const BlockReport* report = reports.data(); report != last; ++report) {
        const size_t q = report->query, lane = report->first_row % kBlockRows;
        const size_t first = begin + report->first_row;
        const uint8_t* codes = blocks + (report->first_row - lane) * n_bytes + lane;
        for (uint64_t rows = report->passed & part.mask[first / 64] >> lane; rows;
             rows &= rows - 1) {
          const size_t i = std::countr_zero(rows);
          part.offer(task.collectors[q], tables[q].exact(codes + i, kBlockRows), first + i);
        }
        queries[q] = tables[q].within(task.collectors[q].bound().distance);
      }
    }
  });
}

// One query's search.
class TableListFinder::Probing {
 public:
  Probing(const TableListFinder& finder, Collector& collector, float* costs,
          std::vector<BlockReport>& reports)
      : finder_(finder),
        n_bytes_(finder.snapshot_.schema().code_bytes()),
        stops_(collector.k() != kEveryHit && finder.tolerance_ > 0 && finder.min_rows_ == 0),
        collector_(collector),
        watched_({stops_ ? n_watched() : 1}),
        tables_(costs, n_bytes_),
        reports_(reports) {}

  // `lists` holds each list's score and number.
  void run(TaggedValues& lists, Job& job) {
    size_t n_sorted = 0, next_check = kMinLists;
    for (size_t rank = 0; rank < lists.size(); ++rank) {
      if (rank + 1 >= n_sorted && n_sorted < lists.size())
        n_sorted += sort_smallest(lists.values() + n_sorted, lists.tags() + n_sorted,
                                  lists.size() - n_sorted, 64 + 2 * rank);
      const uint32_t list = lists.tags()[rank],
                     next = lists.tags()[std::min(rank + 1, n_sorted - 1)];
      for (const Part& part : finder_.snapshot_.parts()) scan(part, list, next, rank);
      if (finder_.min_rows_ > 0 && n_scanned_ >= finder_.min_rows_ &&
          collector_.size() >= collector_.k())
        return;
      if (rank + 1 < next_check) continue;
      if (stops_ && has_enough(rank + 1)) return;
      next_check += 1 + next_check / 8;
      if (rank > 256) job.checkpoint();
    }
  }

 private:
  size_t n_watched() const {
    const double enough = std::min<double>(kMaxWatched, kLateHitsWatched / finder_.tolerance_);
    return std::max(std::min(collector_.k(), finder_.snapshot_.n_eligible()),
                    size_t(std::lround(enough)));
  }

  bool has_enough(size_t n_probed) {
    const std::span<Hit> best = watched_.best();
    const auto is_late = [&](const Hit& hit) { return 2 * size_t(hit.position) >= n_probed; };
    return best.size() == watched_.k() &&
           double(std::ranges::count_if(best, is_late)) <= finder_.tolerance_ * best.size();
  }

  float bound() const { return (stops_ ? watched_ : collector_).bound().distance; }

  void scan(const Part& part, size_t list, size_t next, size_t rank) {
    const CodeLists& lists = part.segment->code_lists;
    for (size_t line = 0; line < std::min<size_t>(16 * 64, lists.size(next) * n_bytes_); line += 64)
      __builtin_prefetch(lists.codes + lists.starts[next] * n_bytes_ + line);
    const size_t end = lists.starts[list + 1];
    for (size_t begin = lists.starts[list], n_rows; begin < end; begin += n_rows) {
      const size_t step =
          std::clamp(n_scanned_ / kBlockRows * kBlockRows, kFirstStepRows, kMaxStepRows);
      n_scanned_ += n_rows = std::min(step, end - begin);
      const BlockQuery query = tables_.within(bound());
      const BlockReport* last = kernels().scan_tables(
          {lists.codes + begin * n_bytes_, n_rows, n_bytes_}, &query, 1, reports_.data());
      for (const BlockReport* report = reports_.data(); report != last; ++report) {
        for (uint64_t passed = report->passed; passed; passed &= passed - 1) {
          const size_t slot = begin + report->first_row + std::countr_zero(passed);
          if (slot >= end) break;
          const auto [first, stride] = lists.place(list, slot, n_bytes_);
          const float distance = tables_.exact(lists.codes + first, stride);
          if (distance > bound() || !part.eligible(lists.rows[slot])) continue;
          // A watched hit has its list's rank in place of a position.
          if (stops_)
            watched_.offer({distance, uint32_t(rank), part.segment->id(lists.rows[slot])});
          part.offer(collector_, distance, lists.rows[slot]);
        }
      }
    }
  }

  const TableListFinder& finder_;
  const size_t n_bytes_;
  const bool stops_;
  Collector& collector_;
  Collector watched_;
  QueryTables tables_;
  std::vector<BlockReport>& reports_;
  size_t n_scanned_ = 0;
};

double TableListFinder::nanoseconds() const {
  return costs::table_query(size_t(30 * std::sqrt(snapshot_.n_rows())),
                            snapshot_.schema().code_bytes());
}

void TableListFinder::find(Task& task) const {
  const size_t n = task.collectors.size(), n_lists = map_.centroids->size();
  const Matrix points = points_.slice(task.first_query, task.first_query + n);
  RowMajorMatrix costs = costs_of(map_, points), scores(n, map_.centroids->stride());
  std::vector<float> constants(n);
  Centroids::Scratch scratch;
  map_.centroids->score(points, true, scores.data(), constants.data(), scratch);
  std::vector<BlockReport> reports(kMaxStepRows / kMinReportRows + 1);
  TaggedValues lists;
  lists.resize(n_lists);
  for (size_t q = 0; q < n; ++q) {
    float* values = lists.values();
    const float *products = &scores(q, 0), *biases = map_.biases.data();
    for (size_t list = 0; list < n_lists; ++list) {
      const float score = biases[list] - 0.5f * products[list];
      values[list] = std::abs(score) < kMaxCost ? score : kMaxCost;
    }
    std::iota(lists.tags(), lists.tags() + n_lists, 0);
    Probing(*this, task.collectors[q], &costs(q, 0), reports).run(lists, task.job);
    task.checkpoint();
  }
}

}  // namespace bitkin
