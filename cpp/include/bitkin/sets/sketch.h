#pragma once

// MinHash by fast similarity sketching (Dahlgaard, Knudsen and Thorup, 2017), which takes
// O(members + bins log bins) time. In each round, every member falls in one bin with a random
// value. A bin keeps the lowest value of the first round that reaches it. Two sets keep the same
// value in a bin with a probability of their Jaccard similarity.

#include <cstdint>
#include <span>

namespace bitkin {

// Writes the low byte of each bin's value. An empty set gives zeros. `bins` is scratch of the same
// size as `out`.
void sketch_set(std::span<const uint64_t> members, uint64_t seed, uint64_t* bins,
                std::span<uint8_t> out);

// Equal sets have equal digests, whatever their order. Others do with a probability near 2^-128.
struct SetDigest {
  uint64_t sums[2];
};
SetDigest digest_of(std::span<const uint64_t> members);

}  // namespace bitkin
