#include "bitkin/sets/sketch.h"

#include "bitkin/sets/hashing.h"

namespace bitkin {
namespace {

// The step of Wang Yi's wyrand generator, which takes fewer instructions than mix.
uint64_t folded_square(uint64_t value) {
  const auto product = static_cast<unsigned __int128>(value) * (value ^ 0xe7037ed1a0b428db);
  return uint64_t(product >> 64) ^ uint64_t(product);
}

}  // namespace

void sketch_set(std::span<const uint64_t> members, uint64_t seed, uint64_t* bins,
                std::span<uint8_t> out) {
  constexpr uint64_t kEmpty = ~uint64_t{0};
  const size_t n_bins = out.size();
  std::fill_n(bins, n_bins, members.empty() ? 0 : kEmpty);
  // The round is the top half of a value, so later rounds change only the bins that are empty.
  uint64_t round = 0;
  for (size_t n_filled = 0; n_filled < n_bins && !members.empty(); ++round) {
    const uint64_t salt = mix(seed + (round + 1) * kOddMultiplier);
    for (uint64_t member : members) {
      const uint64_t hash = folded_square(member * kOddMultiplier + salt);
      uint64_t& bin = bins[(hash >> 32) * n_bins >> 32];
      n_filled += bin == kEmpty;
      bin = std::min(bin, round << 32 | uint32_t(hash));
    }
  }
  // The lowest of many values has few bits that vary, so it is mixed before it is cut.
  for (size_t i = 0; i < n_bins; ++i) out[i] = uint8_t(mix(bins[i]));
}

SetDigest digest_of(std::span<const uint64_t> members) {
  SetDigest digest{};
  for (uint64_t member : members) {
    const uint64_t hash = mix(member + kOddMultiplier);
    digest.sums[0] += hash;
    digest.sums[1] += (hash ^ hash >> 32) * hash;
  }
  return digest;
}

}  // namespace bitkin
