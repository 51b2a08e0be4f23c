#include "bitkin/codes/blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "bitkin/costs.h"

namespace bitkin {
namespace {

constexpr size_t kCachedCodeBytes = 16384;  // stays in L1 while a task's queries scan it
constexpr size_t kFirstStepRows = 128;
// The 8-bit sum to which the collector's bound is scaled, for a short code and for the largest
// group of a long one. A larger value gives a tighter lower bound, until a group's sum starts to
// saturate at 255. The second was set by hand.
constexpr float kShortSumAtBound = 254, kGroupSumAtBound = 160;
constexpr float kMaxEntry = 127;  // the kernel adds a byte's two entries unsaturated
// The lookup tables are scaled again when the bound falls below this share of its old value.
constexpr float kRequantizeBelow = 0.9f;

class BlockSearch {
 public:
  BlockSearch(Task& task, const float* projections)
      : task_(task), code_bytes_(task.snapshot.schema().code_bytes()) {
    const size_t n_bits = task.snapshot.schema().n_bits;
    queries_.reserve(task.collectors.size());
    for (size_t q = 0; q < task.collectors.size(); ++q) {
      queries_.emplace_back(projections + (task.first_query + q) * n_bits, n_bits);
      kernel_queries_.push_back(queries_[q].within(task.collectors[q].bound().distance));
    }
  }

  // The first steps are short, because every row passes until the collectors have bounds.
  void scan(const Part& part, size_t begin, size_t end) {
    const size_t n_queries = queries_.size();
    const size_t cached = round_up(ceil_div(kCachedCodeBytes, code_bytes_), 4 * kBlockRows);
    const size_t max_rows = n_queries == 1 ? 16 * cached : cached;
    reports_.resize(n_queries * max_rows / kMinReportRows + 1);
    for (size_t n_rows; begin < end; begin += n_rows) {
      n_rows = std::min({std::max(n_scanned_, kFirstStepRows), max_rows, end - begin});
      n_scanned_ += round_up(n_rows, kBlockRows);
      const BlockScan scan{part.segment->blocks + begin * code_bytes_, ceil_div(n_rows, kBlockRows),
                           code_bytes_};
      const BlockReport* last =
          kernels().scan_blocks(scan, kernel_queries_.data(), n_queries, reports_.data());
      for (const BlockReport* report = reports_.data(); report != last; ++report)
        check(part, begin + report->first_row, *report);
    }
  }

 private:
  void check(const Part& part, size_t first, const BlockReport& report) {
    const size_t q = report.query, lane = first % kBlockRows;
    const uint8_t* codes = part.segment->blocks + (first - lane) * code_bytes_ + lane;
    Collector& collector = task_.collectors[q];
    const float old_bound = collector.bound().distance;
    for (uint64_t rows = report.passed & part.mask[first / 64] >> lane; rows; rows &= rows - 1) {
      const size_t i = std::countr_zero(rows);
      part.offer(collector, queries_[q].exact(codes + i), first + i);
    }
    if (collector.bound().distance < old_bound)
      kernel_queries_[q] = queries_[q].within(collector.bound().distance);
  }

  Task& task_;
  const size_t code_bytes_;
  std::vector<QuantizedQuery> queries_;
  std::vector<BlockQuery> kernel_queries_;
  std::vector<BlockReport> reports_;
  size_t n_scanned_ = 0;
};

}  // namespace

QuantizationDistance::QuantizationDistance(const float* projection, size_t n_bits)
    : costs_(ceil_div(n_bits, 8) * 32) {
  for (size_t nibble = 0; nibble < costs_.size() / 16; ++nibble) {
    float* table = &costs_[(nibble ^ 1) * 16];  // a byte's first four bits are its high nibble
    for (size_t place = 0; place < 4; ++place) {
      const size_t bit = nibble * 4 + 3 - place;
      const float value = bit < n_bits ? projection[bit] : 0;
      for (size_t low = 0; low < size_t{1} << place; ++low) {
        table[low + (size_t{1} << place)] = table[low] + std::max(-value, 0.0f);
        table[low] += std::max(value, 0.0f);
      }
    }
  }
}

QuantizedQuery::QuantizedQuery(const float* projection, size_t n_bits)
    : exact_(projection, n_bits), lookup_tables_(exact_.costs().size()) {
  float total = 0, max_group = 0;
  for (size_t first = 0; first < n_bits; first += 8 * kBytesPerSum) {
    float group = 0;
    for (size_t bit = first; bit < std::min(n_bits, first + 8 * kBytesPerSum); ++bit)
      group += std::abs(projection[bit]);
    total += group;
    max_group = std::max(max_group, group);
  }
  sum_at_bound_ = max_group > 0 ? std::min(60000.0f, kGroupSumAtBound * total / max_group) : 1;
  if (n_bits <= 8 * kShortCodeBytes) sum_at_bound_ = kShortSumAtBound;
}

BlockQuery QuantizedQuery::within(float bound) {
  bound = std::max(bound, 1e-30f);
  if (bound < kRequantizeBelow * scaled_to_) {
    scaled_to_ = bound;
    const float scale = scale_ = sum_at_bound_ / bound;
    const float* costs = exact_.costs().data();
    uint8_t* tables = lookup_tables_.data();
    for (size_t i = 0, n = lookup_tables_.size(); i < n; ++i)
      tables[i] = uint8_t(int32_t(std::min(costs[i] * scale, kMaxEntry)));
  }
  // The margin covers the rounding of the float sum.
  return {lookup_tables_.data(), uint16_t(scale_ > 0 ? bound * scale_ * 1.001f : 0)};
}

double BlockFinder::nanoseconds() const {
  return costs::block_query(snapshot_.n_rows(), snapshot_.schema().code_bytes());
}

void BlockFinder::find(Task& task) const {
  BlockSearch search(task, projections_);
  task.for_each_run(
      [&](const Part& part, size_t begin, size_t end) { search.scan(part, begin, end); });
}

}  // namespace bitkin
