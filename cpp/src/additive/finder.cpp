#include "bitkin/additive/finder.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "bitkin/costs.h"
#include "bitkin/search/selection.h"

namespace bitkin {
namespace {

constexpr size_t kCachedCodeBytes = 16384;  // stays in L1 while a task's queries scan it
constexpr size_t kPrefetchBytes = 4096;
constexpr size_t kFirstStepRows = 128, kPieceRows = 256;
// The 8-bit tables are scaled again when the bound falls below this share of its old value.
constexpr float kRequantizeBelow = 0.9f;
// These three were set by hand. The stop rule watches enough of the best rows to expect this many
// late ones at its tolerance.
constexpr double kLateHitsWatched = 2;
constexpr size_t kMinLists = 6, kMaxWatched = 2000;

class QueryTables {
 public:
  QueryTables(float* costs, size_t n_bytes)
      : costs_(costs), n_bytes_(n_bytes), rounded_(n_bytes * kCodewords) {
    kernels().lower_tables(costs, n_bytes);
  }

  float exact(const uint8_t* code, size_t stride) const {
    float sum = 0;
    for (size_t byte = 0; byte < n_bytes_; ++byte)
      sum += costs_[byte * kCodewords + code[byte * stride]];
    return sum;
  }

  // Costs are rounded down, so every row within the bound passes, unless the limit is cut by
  // `n_steps`. A bound must never rise.
  BlockQuery within(float bound, float n_steps = 0) {
    if (!(bound < kMaxTableCost)) return {rounded_.data(), 255};
    if (const float top = std::max(bound, 1e-30f); top < kRequantizeBelow * top_)
      kernels().round_tables(costs_, n_bytes_, scale_ = 254 / (top_ = top), rounded_.data());
    // The margin covers the rounding of the float sum.
    return {rounded_.data(),
            uint16_t(std::clamp(bound * scale_ * 1.0001f - n_steps, 0.0f, 255.0f))};
  }

 private:
  const float* costs_;
  size_t n_bytes_;
  std::vector<uint8_t> rounded_;
  float top_ = kInfinity, scale_ = 0;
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
      const BlockReport* last = kernels().scan_tables(
          {blocks, n_rows, n_bytes, blocks + kPrefetchBytes}, queries.data(), n, reports.data());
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

// Searches one query after another. A query's tables are about as large as a list, so grouping the
// probes by list would save little reading.
class TableListFinder::Probing {
 public:
  Probing(const TableListFinder& finder, Task& task)
      : finder_(finder),
        task_(task),
        n_bytes_(finder.snapshot_.schema().code_bytes()),
        n_lists_(finder.map_.centroids->size()),
        k_(std::min(task.collectors.front().k(), finder.snapshot_.n_eligible())),
        stops_(task.collectors.front().k() != kEveryHit && finder.tolerance_ > 0 &&
               finder.min_rows_ == 0),
        n_wanted_(stops_ ? std::max(k_, n_watched(finder.tolerance_)) : k_),
        is_filtered_(finder.snapshot_.n_eligible() < finder.snapshot_.n_rows()) {}

  // `scores` has one for each list, none of them NaN.
  void run(const float* scores, float* costs, Collector& collector) {
    QueryTables tables(costs, n_bytes_);
    limit_ = collector.bound().distance;
    lists_.resize(0), hits_.resize(0);
    pieces_.clear(), places_.clear(), first_tags_.clear(), list_ends_.clear();
    for (size_t rank = 0, piece = 0, n_scanned = 0, next_check = kMinLists; rank < n_lists_;) {
      while (n_planned() < n_lists_ &&
             (n_planned() <= rank || pieces_.size() < list_ends_[rank] + kPiecesAhead))
        plan_list(scores);
      first_tags_.push_back(uint32_t(places_.size()));
      for (; piece < list_ends_[rank]; n_scanned += pieces_[piece++].n_rows)
        scan(pieces_[piece], pieces_[std::min(piece + kPiecesAhead, pieces_.size() - 1)], tables);
      ++rank;
      if (finder_.min_rows_ > 0 && n_scanned >= finder_.min_rows_ && hits_.size() >= k_) break;
      if (rank < next_check) continue;
      if (stops_ && has_enough()) break;
      next_check += 1 + next_check / 8;
      if (rank > 256) task_.checkpoint();
    }
    hits_.keep_smallest(k_);
    for (size_t i = 0; i < hits_.size(); ++i) __builtin_prefetch(places_[hits_.tags()[i]].row);
    for (size_t i = 0; i < hits_.size(); ++i) {
      const auto [part, row] = places_[hits_.tags()[i]];
      part->offer(collector, hits_.values()[i], *row);
    }
  }

 private:
  static constexpr size_t kPiecesAhead = 2;

  // Up to kPieceRows rows of one list in one segment.
  struct Piece {
    const Part* part;
    const uint8_t* codes;
    const uint32_t* rows;
    size_t n_rows;
  };

  // A hit's tag numbers its place. Its row is read only at the end, since that misses the cache.
  struct Place {
    const Part* part;
    const uint32_t* row;
  };

  static size_t n_watched(double tolerance) {
    return size_t(std::lround(std::min<double>(kMaxWatched, kLateHitsWatched / tolerance)));
  }

  size_t n_planned() const { return list_ends_.size(); }

  void plan_list(const float* scores) {
    if (n_planned() == lists_.size()) order_lists(scores, 64 + 4 * n_planned());
    const uint32_t list = lists_.tags()[n_planned()];
    for (const Part& part : finder_.snapshot_.parts()) {
      const CodeLists& lists = part.segment->code_lists;
      for (size_t slot = lists.starts[list], end = lists.starts[list + 1]; slot < end;
           slot += kPieceRows)
        pieces_.push_back({&part, lists.codes + slot * n_bytes_, lists.rows + slot,
                           std::min(kPieceRows, end - slot)});
    }
    list_ends_.push_back(pieces_.size());
  }

  // Leaves at least the nearest `wanted` lists, in order.
  void order_lists(const float* scores, size_t wanted) {
    const float limit = std::min(limit_with_at_least(scores, n_lists_, wanted), kMaxTableCost);
    lists_.resize(n_lists_);
    lists_.resize(kernels().find_at_or_below(scores, n_lists_, limit, lists_.tags()));
    std::transform(lists_.tags(), lists_.tags() + lists_.size(), lists_.values(),
                   [&](uint32_t list) { return scores[list]; });
    lists_.keep_smallest(wanted);
  }

  // Cuts the hits to `n_wanted_`, or up to `n_spare` more.
  void cut(size_t n_spare) {
    ListQuery found{.limit = limit_,
                    .size = uint32_t(hits_.size()),
                    .estimates = hits_.values(),
                    .tags = hits_.tags()};
    keep_best(found, n_wanted_, n_wanted_ + n_spare);
    hits_.resize(found.size);
    limit_ = found.limit;
  }

  bool has_enough() {
    cut(0);
    const uint32_t first_late = first_tags_[(first_tags_.size() + 1) / 2];
    const auto n_late = std::count_if(hits_.tags(), hits_.tags() + hits_.size(),
                                      [&](uint32_t tag) { return tag >= first_late; });
    return hits_.size() == n_wanted_ && double(n_late) <= finder_.tolerance_ * double(n_wanted_);
  }

  void scan(const Piece& piece, const Piece& ahead, QueryTables& tables) {
    BlockReport reports[kPieceRows / kMinReportRows + 1];
    const BlockQuery query = tables.within(limit_, stops_ ? usual_rounding_ : 0);
    const BlockReport* last = kernels().scan_tables(
        {piece.codes, piece.n_rows, n_bytes_, ahead.codes}, &query, 1, reports);
    for (const BlockReport* report = reports; report != last; ++report) {
      const size_t lane = report->first_row % kBlockRows, block = report->first_row - lane;
      const size_t width = std::min(kBlockRows, piece.n_rows - block);
      const uint8_t* codes = piece.codes + block * n_bytes_;
      uint64_t passed = report->passed << lane & ~uint64_t{0} >> (kBlockRows - width);
      for (; passed; passed &= passed - 1) {
        const size_t i = std::countr_zero(passed);
        const float distance = tables.exact(codes + i, width);
        const uint32_t* row = piece.rows + block + i;
        if (distance > limit_ || (is_filtered_ && !piece.part->eligible(*row))) continue;
        hits_.push(distance, uint32_t(places_.size()));
        places_.push_back({piece.part, row});
      }
      if (hits_.size() > n_wanted_ + n_wanted_ / 2 + 8) cut(n_wanted_ / 8);
    }
  }

  const TableListFinder& finder_;
  Task& task_;
  const size_t n_bytes_, n_lists_, k_;
  const bool stops_;
  const size_t n_wanted_;
  const bool is_filtered_;
  // Rounding takes half a step from each byte, with a variance of 1/12. A search that may miss rows
  // counts on that, less three deviations, and so sums far fewer rows exactly.
  const float usual_rounding_ =
      std::max(0.0f, n_bytes_ / 2.0f - 3 * std::sqrt(n_bytes_ / 12.0f) - 1);
  float limit_ = 0;
  TaggedValues lists_, hits_;
  std::vector<Piece> pieces_;
  std::vector<size_t> list_ends_;  // in `pieces_`
  std::vector<Place> places_;
  std::vector<uint32_t> first_tags_;  // of each probed list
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
  Probing probing(*this, task);
  for (size_t q = 0; q < n; ++q) {
    float* own = &scores(q, 0);
    const float* biases = map_.biases.data();
    for (size_t list = 0; list < n_lists; ++list) {
      const float score = biases[list] - 0.5f * own[list];
      own[list] = std::abs(score) < kMaxTableCost ? score : kMaxTableCost;
    }
    probing.run(own, &costs(q, 0), task.collectors[q]);
    task.checkpoint();
  }
}

}  // namespace bitkin
