#pragma once

// Flat hash tables of row numbers: three arrays, with no allocation for each bucket.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace bitkin {

struct SlotRange {
  uint32_t begin, end;
};

// Slots are in order of key, then of row. The directory gives the first slot for each value of the
// keys' top bits, and has about as many entries as there are rows.
struct HashTable {
  const uint32_t* directory = nullptr;
  const uint32_t* keys = nullptr;  // each slot's; null when the directory spans the whole key
  const uint32_t* rows = nullptr;
  unsigned shift = 0;

  const uint32_t* entry(uint32_t key) const { return directory + (uint64_t{key} >> shift); }

  SlotRange find(uint32_t key) const {
    const uint32_t* first = entry(key);
    if (!keys) return {first[0], first[1]};
    const auto [begin, end] = std::equal_range(keys + first[0], keys + first[1], key);
    return {uint32_t(begin - keys), uint32_t(end - keys)};
  }

  static size_t directory_bits(size_t n_rows, size_t key_bits) {
    return std::min<size_t>(key_bits, std::bit_width(n_rows / 2));
  }
};

// Fills a directory of 2^directory_bits + 1 entries, `rows`, and `slot_keys` if it is needed.
void build_hash_table(const uint32_t* keys, size_t n_rows, size_t key_bits, size_t directory_bits,
                      uint32_t* directory, uint32_t* slot_keys, uint32_t* rows);

// Returns bits [first, first + count) of a code in np.packbits order, the first highest. `count` is
// at most 32.
inline uint32_t code_bits(const uint8_t* code, size_t first, size_t count) {
  uint64_t bits = 0;
  const size_t end = (first + count + 7) / 8;
  for (size_t byte = first / 8; byte < end; ++byte) bits = bits << 8 | code[byte];
  return uint32_t(bits >> (end * 8 - first - count) & ((uint64_t{1} << count) - 1));
}

}  // namespace bitkin
