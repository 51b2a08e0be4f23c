#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace bitkin {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kEveryHit = std::numeric_limits<size_t>::max();

struct Hit {
  float distance;
  uint32_t position;  // in the snapshot
  int64_t id;

  // The comparison has no branches, because during selection its outcome is unpredictable.
  friend bool operator<(const Hit& a, const Hit& b) {
    return (a.distance < b.distance) | ((a.distance == b.distance) & (a.id < b.id));
  }
};

// The nearest k rows within a radius. Either may be unlimited.
struct Goal {
  size_t k = kEveryHit;
  double radius = kInfinity;
  // If more than k rows are at distance zero, up to this many of them are kept. A duplicate of the
  // query has the query's code, so a search of codes keeps it however many rows share that code.
  size_t max_at_zero = 0;
};

// Keeps one query's best hits in (distance, id) order.
class Collector {
 public:
  explicit Collector(Goal goal);

  size_t k() const { return k_; }
  size_t size() const { return hits_.size(); }
  // Only hits that come before this one can still enter.
  const Hit& bound() const { return bound_; }

  void offer(const Hit& hit) {
    if (!(hit < bound_)) return;
    hits_.push_back(hit);
    if (k_ <= kMaxKeptSorted)
      insert_last();
    else if (hits_.size() >= shrink_at_)
      thin();
  }

  // Both return the best k hits: best() in no order, and sorted() in order.
  std::span<Hit> best();
  std::span<Hit> sorted();

 private:
  // Up to this k, the hits stay sorted, which keeps the bound tight. For a larger k they are
  // buffered, and cut back by selection when the buffer is full.
  static constexpr size_t kMaxKeptSorted = 24;

  void insert_last() {
    const Hit hit = hits_.back();
    Hit* slot = &hits_.back();
    for (; slot != hits_.data() && hit < slot[-1]; --slot) *slot = slot[-1];
    *slot = hit;
    if (hits_.size() > k_) hits_.pop_back();
    if (hits_.size() == k_ && !widen(hits_.back())) bound_ = hits_.back();
  }

  // If the k-th hit is at distance zero, this starts to collect up to `max_at_zero` such hits.
  bool widen(const Hit& kth) {
    if (kth.distance != 0 || max_at_zero_ <= k_) return false;
    *this = Collector({max_at_zero_, 0}, std::move(hits_));
    return true;
  }

  Collector(Goal goal, std::vector<Hit> hits);

  void thin();
  void shrink();

  size_t k_, max_at_zero_, shrink_at_;
  Hit bound_;
  std::vector<Hit> hits_;
};

}  // namespace bitkin
