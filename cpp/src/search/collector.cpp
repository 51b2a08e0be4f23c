#include "bitkin/search/collector.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace bitkin {
namespace {

constexpr ptrdiff_t kFewHits = 8;
constexpr size_t kManyHits = 64;

// Lomuto's partition around a median of three, with no branch on the data. Returns the pivot.
Hit* partition(Hit* begin, Hit* end) {
  Hit *low = begin, *middle = begin + (end - begin) / 2, *last = end - 1;
  if (*middle < *low) std::swap(low, middle);
  if (*middle < *last)
    std::swap(*middle, *last);
  else if (*last < *low)
    std::swap(*low, *last);
  const Hit pivot = *last;
  Hit* boundary = begin;
  for (Hit* at = begin; at != last; ++at) {
    const Hit hit = *at;
    *at = *boundary;
    *boundary = hit;
    boundary += hit < pivot;
  }
  std::swap(*boundary, *last);
  return boundary;
}

// A partial quicksort, which puts the hits that belong in [from, to) in place. std::sort takes over
// after too many bad pivots. bench/micro/selection.cpp compares this with std::nth_element.
void arrange(Hit* begin, Hit* end, const Hit* from, const Hit* to, int partitions_left) {
  while (end - begin > kFewHits && partitions_left-- > 0) {
    Hit* pivot = partition(begin, end);
    if (pivot + 1 >= to) {
      end = pivot;
    } else {
      if (from < pivot) arrange(begin, pivot, from, pivot, partitions_left);
      begin = pivot + 1;
    }
    if (end <= from) return;
  }
  std::sort(begin, end);
}

void arrange(std::vector<Hit>& hits, size_t from, size_t to) {
  Hit* first = hits.data();
  arrange(first, first + hits.size(), first + from, first + to, 3 * std::bit_width(hits.size()));
}

// A radius search mostly finds its hits in id order, so a stable radix sort by distance is enough.
void sort_by_distance(std::vector<Hit>& hits) {
  const auto key = [](const Hit& hit) {
    const uint32_t bits = std::bit_cast<uint32_t>(hit.distance + 0.0f);
    return bits ^ (bits >> 31 ? ~0u : 1u << 31);
  };
  uint32_t varying = 0;
  for (const Hit& hit : hits) varying |= key(hit) ^ key(hits[0]);
  std::vector<Hit> moved(hits.size());
  while (varying) {
    const int shift = std::countr_zero(varying);
    size_t places[256] = {};
    for (const Hit& hit : hits) ++places[key(hit) >> shift & 255];
    std::exclusive_scan(places, places + 256, places, size_t{0});
    for (const Hit& hit : hits) moved[places[key(hit) >> shift & 255]++] = hit;
    hits.swap(moved);
    varying &= ~(255u << shift);
  }
}

}  // namespace

Collector::Collector(Goal goal) : Collector(goal, {}) {
  if (k_ != kEveryHit) hits_.reserve(shrink_at_ + 1);
}

// Distances are float32, so the radius is too. The bound lies just past it, before every id.
Collector::Collector(Goal goal, std::vector<Hit> hits)
    : k_(goal.k),
      max_at_zero_(goal.max_at_zero),
      shrink_at_(k_ == kEveryHit ? kEveryHit : k_ + k_ / 2),
      bound_{std::nextafter(float(goal.radius), kInfinity), 0, std::numeric_limits<int64_t>::min()},
      hits_(std::move(hits)) {
  std::erase_if(hits_, [&](const Hit& hit) { return !(hit < bound_); });
}

// Until the search ends, any bound that keeps k hits is correct. A sample finds such a bound for a
// third of the work of an exact selection.
void Collector::thin() {
  constexpr size_t kSample = 32, kRank = 24;  // of 1.5 k hits, this keeps about 1.14 k
  if (k_ < 8 * kSample) return shrink();
  Hit sample[kSample];
  for (size_t i = 0; i < kSample; ++i) sample[i] = hits_[i * hits_.size() / kSample];
  arrange(sample, sample + kSample, sample + kRank, sample + kRank + 1, kSample);
  const Hit pivot = sample[kRank];
  size_t n_kept = 0;
  for (const Hit& hit : hits_) n_kept += hit.distance < pivot.distance;
  if (n_kept < k_ || n_kept > k_ + k_ / 3) return shrink();
  n_kept = 0;
  for (const Hit hit : hits_) {
    hits_[n_kept] = hit;
    n_kept += hit.distance < pivot.distance;
  }
  hits_.resize(n_kept);
  bound_ = {pivot.distance, 0, std::numeric_limits<int64_t>::min()};
}

void Collector::shrink() {
  arrange(hits_, k_ - 1, k_);
  if (widen(hits_[k_ - 1])) return;
  hits_.resize(k_);
  bound_ = hits_.back();
}

std::span<Hit> Collector::best() {
  while (hits_.size() > k_) shrink();
  return hits_;
}

std::span<Hit> Collector::sorted() {
  if (k_ >= hits_.size() && hits_.size() >= kManyHits &&
      std::ranges::is_sorted(hits_, {}, &Hit::id)) {
    sort_by_distance(hits_);
  } else if (k_ > kMaxKeptSorted) {
    // Rescoring offers its hits in order.
    if (!std::is_sorted(hits_.begin(), hits_.end())) arrange(hits_, 0, std::min(k_, hits_.size()));
    hits_.resize(std::min(k_, hits_.size()));
  }
  return hits_;
}

}  // namespace bitkin
