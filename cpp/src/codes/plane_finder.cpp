#include "bitkin/codes/plane_finder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>

#include "bitkin/costs.h"

namespace bitkin {
namespace {

// With c = the ones of x among the planes read, and score = 2c + zeros(x):
//   reading the planes where q has a one,   d = |q| + n_bits - score
//   reading the planes where q has a zero,  d = |q| - n_bits + score
// so a query reads whichever are fewer.
struct Query {
  uint32_t ones;
  bool reads_ones;
};

struct alignas(64) TilePlane {
  uint64_t words[kTileWords];
};

constexpr auto kEveryRow = [] {
  std::array<uint64_t, kStreamTiles * kTileWords> mask{};
  mask.fill(~uint64_t{0});
  return mask;
}();

size_t count_rows(const uint64_t* mask) {
  uint32_t ones;
  kernels().count_ones(reinterpret_cast<const uint8_t*>(mask), 1, kTileRows / 8, &ones);
  return ones;
}

class PlaneSearch {
 public:
  PlaneSearch(Task& task, const uint8_t* codes, double radius, Tversky weights)
      : task_(task),
        n_bits_(task.snapshot.schema().n_bits),
        n_planes_(BitPlanes::planes_for(n_bits_)),
        n_levels_(score_levels(n_bits_)),
        tanimoto_(task.snapshot.schema().metric == Metric::kTanimoto),
        radius_(radius),
        weights_(weights) {
    const size_t n = task.collectors.size(), code_bytes = ceil_div(n_bits_, 8);
    const size_t max_planes = round_up(n_bits_ / 2, kPlaneGroup);
    plane_numbers_.reset(new uint32_t[n * max_planes]);
    queries_.resize(n);
    kernel_queries_.resize(n);
    uint32_t* numbers = plane_numbers_.get();
    for (size_t q = 0; q < n; ++q)
      numbers = prepare(q, codes + (task.first_query + q) * code_bytes, numbers);
    // Copying each tile to a buffer is faster once the queries read its planes a few times over.
    if (size_t(numbers - plane_numbers_.get()) > 3 * n_planes_) tile_.resize(n_planes_ + 1);
  }

  void scan(const Part& part, size_t begin, size_t end) {
    part_ = &part;
    if (!tanimoto_) {
      const uint64_t* mask = part.mask;
      if (std::any_of(mask + begin / 64, mask + ceil_div(end, 64), std::identity()))
        scan_run(begin, end);
      return;
    }
    // Rows are in order of popcount. A run whose popcounts are nearly equal gets a tight limit.
    const BitPlanes& planes = part.segment->planes;
    const auto ones_ending_tile = [&](size_t first) {
      return planes.ones_at(std::min(end, first + kTileRows) - 1);
    };
    for (size_t stop; begin < end; begin = stop) {
      min_ones_ = planes.ones_at(begin);
      stop = begin + kTileRows;
      while (stop < end && ones_ending_tile(stop) <= min_ones_ + 1 + min_ones_ / 32)
        stop += kTileRows;
      max_ones_ = ones_ending_tile(stop - kTileRows);
      scan_run(begin, std::min(end, stop));
    }
  }

 private:
  uint32_t* prepare(size_t q, const uint8_t* code, uint32_t* numbers) {
    const size_t code_bytes = ceil_div(n_bits_, 8);
    Query& query = queries_[q];
    kernels().count_ones(code, 1, code_bytes, &query.ones);
    query.reads_ones = 2 * query.ones <= n_bits_;
    uint32_t* end = numbers;
    for_each_bit(code, n_bits_, query.reads_ones, [&](size_t bit) { *end++ = bit * kTileWords; });
    while ((end - numbers) % kPlaneGroup) *end++ = n_planes_ * kTileWords;
    kernel_queries_[q].planes = numbers;
    kernel_queries_[q].n_planes = end - numbers;
    return end;
  }

  // Returns the largest Hamming distance that can still enter the query's results in this run, for
  // rows with ids from `next_id` on.
  int64_t max_distance(size_t q, int64_t next_id) const {
    const Hit& bound = task_.collectors[q].bound();
    if (tanimoto_)
      return weights_.max_differing(double(bound.distance) + 1e-6, queries_[q].ones, min_ones_,
                                    max_ones_);
    if (bound.distance > float(n_bits_)) return n_bits_;
    const auto whole = int64_t(bound.distance);
    return whole - (float(whole) == bound.distance && next_id >= bound.id);
  }

  void set_limit(PlaneQuery& target, const Query& query, int64_t max_hamming) const {
    const int64_t n_bits = n_bits_, top = (int64_t{1} << n_levels_) - 1;
    int64_t limit = query.reads_ones ? query.ones + n_bits - max_hamming - 1
                                     : max_hamming + n_bits - query.ones;
    target.invert = query.reads_ones == (limit >= 0) ? 0 : ~0u;
    if (limit < 0 || limit > top) limit = top;
    for (size_t level = 0; level < n_levels_; ++level)
      target.limit_zeros[level] = uint32_t(limit >> level & 1) - 1;
  }

  void scan_run(size_t begin, size_t end) {
    const Segment& segment = *part_->segment;
    active_.clear();
    active_queries_.clear();
    for (size_t q = 0; q < queries_.size(); ++q) {
      const int64_t max_hamming = max_distance(q, segment.ids[begin]), ones = queries_[q].ones;
      const int64_t min_hamming =
          tanimoto_ ? std::max(ones - int64_t(max_ones_), int64_t(min_ones_) - ones) : 0;
      if (max_hamming < std::max<int64_t>(0, min_hamming)) continue;
      active_.push_back(q);
      active_queries_.push_back(kernel_queries_[q]);
      set_limit(active_queries_.back(), queries_[q], max_hamming);
    }
    if (active_.empty()) return;

    PlaneScan scan{segment.planes.words + begin / 64,
                   segment.planes.stride,
                   n_bits_,
                   n_planes_,
                   n_levels_,
                   tanimoto_ ? kEveryRow.data() : part_->mask + begin / 64,
                   [](void* self, size_t active, size_t tile, TileScores& scores) {
                     static_cast<PlaneSearch*>(self)->report(active, tile, scores);
                   },
                   this};
    const size_t n_tiles = ceil_div(end - begin, kTileRows);
    first_slot_ = begin;
    if (tile_.empty()) {
      for (first_active_ = 0; first_active_ < active_.size(); ++first_active_)
        kernels().stream_planes(scan, active_queries_[first_active_], n_tiles);
      return;
    }
    const uint64_t* words = scan.words;
    scan.words = tile_[0].words;
    scan.stride = kTileWords;
    for (size_t tile = 0; tile < n_tiles; ++tile) {
      for (size_t plane = 0; plane < n_planes_; ++plane) {
        const uint64_t* from = words + plane * segment.planes.stride + tile * kTileWords;
        std::memcpy(&tile_[plane], from, sizeof(TilePlane));
        __builtin_prefetch(from + kTileWords, 0, 2);
      }
      kernels().scan_tile(scan, active_queries_.data(), active_.size());
      scan.eligible += kTileWords;
      first_slot_ += kTileRows;
    }
  }

  // Keeps the k nearest of the rows that passed, and their ties, by radix selection from the top
  // bit.
  void keep_nearest(TileScores& scores, size_t k, bool high_is_near) const {
    uint64_t kept[kTileWords] = {}, nearer[kTileWords];
    uint64_t* open = scores.passed;
    const uint64_t flip = high_is_near ? 0 : ~uint64_t{0};
    for (size_t level = n_levels_; level-- > 0;) {
      for (size_t w = 0; w < kTileWords; ++w)
        nearer[w] = open[w] & (scores.levels[level][w] ^ flip);
      const size_t count = count_rows(nearer);
      const uint64_t all_kept = count < k ? ~uint64_t{0} : 0;
      k -= count & all_kept;
      for (size_t w = 0; w < kTileWords; ++w) {
        kept[w] |= nearer[w] & all_kept;
        open[w] = nearer[w] ^ (open[w] & all_kept);
      }
    }
    for (size_t w = 0; w < kTileWords; ++w) open[w] |= kept[w];
  }

  void report(size_t active, size_t tile, TileScores& scores) {
    active += first_active_;
    const size_t q = active_[active];
    const Query& query = queries_[q];
    const Segment& segment = *part_->segment;
    Collector& collector = task_.collectors[q];
    if (!tanimoto_ && collector.size() < collector.k() && collector.k() < kTileRows / 2 &&
        count_rows(scores.passed) > 2 * collector.k())
      keep_nearest(scores, collector.k(), query.reads_ones);

    const Hit old_bound = collector.bound();
    unsigned words = 0;
    for (size_t w = 0; w < kTileWords; ++w) words |= unsigned(scores.passed[w] != 0) << w;
    int64_t id = 0;
    for (; words; words &= words - 1) {
      const size_t w = std::countr_zero(words);
      for (uint64_t passed = scores.passed[w]; passed; passed &= passed - 1) {
        const size_t bit = std::countr_zero(passed);
        const size_t slot = first_slot_ + tile * kTileRows + w * 64 + bit;
        int64_t score = 0;
        for (size_t level = n_levels_; level-- > 0;)
          score = 2 * score + (scores.levels[level][w] >> bit & 1);
        const int64_t surplus = score - int64_t(n_bits_);
        double distance = double(query.ones + (query.reads_ones ? -surplus : surplus));
        size_t row = slot;
        if (tanimoto_) {
          if (slot >= segment.n_rows) break;
          const size_t ones = min_ones_ == max_ones_ ? max_ones_ : segment.planes.ones_at(slot);
          distance = weights_.distance(size_t(distance), query.ones, ones);
          if (distance > radius_ || float(distance) > collector.bound().distance) continue;
          row = segment.slot_rows[slot];
          if (!part_->eligible(row)) continue;
        }
        id = segment.id(row);
        collector.offer({float(distance), uint32_t(part_->first + row), id});
      }
    }
    if (collector.bound() < old_bound)
      set_limit(active_queries_[active], query, max_distance(q, id));
  }

  Task& task_;
  const size_t n_bits_, n_planes_, n_levels_;
  const bool tanimoto_;
  const double radius_;
  const Tversky weights_;
  std::unique_ptr<uint32_t[]> plane_numbers_;
  std::vector<Query> queries_;
  std::vector<PlaneQuery> kernel_queries_;
  std::vector<TilePlane> tile_;

  // These describe the run being scanned, and the queries that can still have a hit in it.
  const Part* part_ = nullptr;
  size_t first_slot_ = 0, min_ones_ = 0, max_ones_ = 0, first_active_ = 0;
  std::vector<uint32_t> active_;
  std::vector<PlaneQuery> active_queries_;
};

}  // namespace

double PlaneFinder::nanoseconds() const {
  return costs::plane_query(snapshot_.n_rows(), snapshot_.schema().n_bits);
}

void PlaneFinder::find(Task& task) const {
  PlaneSearch search(task, codes_, radius_, weights_);
  task.for_each_run(
      [&](const Part& part, size_t begin, size_t end) { search.scan(part, begin, end); });
}

}  // namespace bitkin
