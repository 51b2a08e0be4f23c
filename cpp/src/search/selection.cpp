#include "bitkin/search/selection.h"

#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <numeric>

namespace bitkin {
namespace {

constexpr size_t kMaxCounted = 128;  // above this, sorting into bins is quicker than counting

float limit_keeping(const float* values, size_t n, size_t least, size_t most) {
  const Eigen::Map<const Eigen::VectorXf> all(values, n);
  return bitkin::limit_keeping(values, n, least, most, all.minCoeff(), all.maxCoeff());
}

// These keys compare as (value, tag) does, and give NaN a place too.
uint64_t sort_key(float value, uint32_t tag) {
  const uint32_t bits = std::bit_cast<uint32_t>(value + 0.0f);
  return uint64_t{bits ^ (bits >> 31 ? ~0u : 1u << 31)} << 32 | tag;
}

float value_of(uint64_t key) {
  const auto bits = uint32_t(key >> 32);
  return std::bit_cast<float>(bits ^ (bits >> 31 ? 1u << 31 : ~0u));
}

}  // namespace

float limit_keeping(const float* values, size_t n, size_t least, size_t most, float low,
                    float high) {
  const Kernels& kernel = kernels();
  if (kernel.count_at_most(values, n, low) >= least) return low;
  for (float middle; middle = low / 2 + high / 2, low < middle && middle < high;) {
    const size_t count = kernel.count_at_most(values, n, middle);
    low = count < least ? middle : low;
    high = count < least ? high : middle;
    if (count - least <= most - least) break;
  }
  return high;
}

void TaggedValues::grow() {
  values_.resize(2 * size_ + 4 * kReadPast);
  tags_.resize(values_.size());
}

void TaggedValues::assign_least(const float* values, const uint32_t* tags, size_t n,
                                size_t wanted) {
  resize(n);
  if (const size_t most = wanted + wanted / 4 + 12; n > most) {
    size_ = kernels().keep_at_most(values, tags, n, limit_keeping(values, n, wanted, most),
                                   values_.data(), tags_.data());
  } else if (values != values_.data()) {
    std::copy_n(values, n, values_.data());
    std::copy_n(tags, n, tags_.data());
  }
  if (size_ > 1 && !sort_by_counting()) sort();
  size_ = std::min(size_, wanted);
}

// A value's place is the count of smaller ones, unless some are equal.
bool TaggedValues::sort_by_counting() {
  if (size_ > kMaxCounted) return false;
  uint32_t places[kMaxCounted], tags[kMaxCounted];
  float values[kMaxCounted];
  kernels().count_smaller(values_.data(), size_, places);
  if (std::accumulate(places, places + size_, 0u) != size_ * (size_ - 1) / 2) return false;
  for (size_t i = 0; i < size_; ++i) {
    values[places[i]] = values_[i];
    tags[places[i]] = tags_[i];
  }
  std::copy_n(values, size_, values_.data());
  std::copy_n(tags, size_, tags_.data());
  return true;
}

// Evenly spaced bins leave only a few values in each to be compared.
void TaggedValues::sort() {
  const size_t n = size_;
  const Eigen::Map<const Eigen::VectorXf> all(values_.data(), n);
  const float low = all.minCoeff(), scale = float(2 * n) / (all.maxCoeff() - low);
  const auto bin_of = [&](float value) {
    const float place = (value - low) * scale;
    return place >= 0 && place < float(2 * n) ? size_t(place) : 2 * n;
  };
  std::vector<uint32_t> ends(2 * n + 1);
  for (size_t i = 0; i < n; ++i) ++ends[bin_of(values_[i])];
  const bool crowded = *std::ranges::max_element(ends) > 32;
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0u);
  std::vector<uint64_t> keys(n);
  for (size_t i = 0; i < n; ++i) keys[ends[bin_of(values_[i])]++] = sort_key(values_[i], tags_[i]);

  if (crowded)
    for (size_t bin = 0, begin = 0; bin < ends.size(); begin = ends[bin++])
      if (ends[bin] - begin > 8) std::sort(keys.begin() + begin, keys.begin() + ends[bin]);
  for (size_t i = 1; i < n; ++i)
    for (size_t j = i; j > 0 && keys[j] < keys[j - 1]; --j) std::swap(keys[j], keys[j - 1]);
  for (size_t i = 0; i < n; ++i) {
    values_[i] = value_of(keys[i]);
    tags_[i] = uint32_t(keys[i]);
  }
}

void keep_best(CellQuery& query, size_t least, size_t most) {
  if (query.size <= most) return;
  query.limit = limit_keeping(query.estimates, query.size, least, most);
  query.size = uint32_t(kernels().keep_at_most(query.estimates, query.tags, query.size, query.limit,
                                               query.estimates, query.tags));
  if (query.size <= most) return;
  TaggedValues best;
  best.assign_least(query.estimates, query.tags, query.size, least);
  query.size = uint32_t(best.size());
  std::copy_n(best.values(), best.size(), query.estimates);
  std::copy_n(best.tags(), best.size(), query.tags);
}

}  // namespace bitkin
