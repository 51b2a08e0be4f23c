#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

#include "bitkin/parallel/job.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {

// Codes as bit planes. Plane j < n_bits holds bit j of every row; the planes after those hold each
// row's count of zero bits, lowest bit first. A slot is a row's place in the planes, and slot i is
// bit i % 64 of word i / 64. A tile is kTileRows adjacent slots.
struct BitPlanes {
  const uint64_t* words = nullptr;
  size_t n_bits = 0, stride = 0;

  size_t n_planes() const { return planes_for(n_bits); }

  size_t bit_at(size_t plane, size_t slot) const {
    return words[plane * stride + slot / 64] >> slot % 64 & 1;
  }

  size_t ones_at(size_t slot) const {
    size_t zeros = 0;
    for (size_t plane = n_planes(); plane-- > n_bits;) zeros = 2 * zeros + bit_at(plane, slot);
    return n_bits - zeros;
  }

  static size_t planes_for(size_t n_bits) { return n_bits + std::bit_width(n_bits); }

  // Long planes are an odd number of cache lines apart, so that they do not share cache sets.
  static size_t stride_for(size_t n_rows) {
    const size_t tiles = ceil_div(n_rows, kTileRows);
    return (tiles < 64 ? tiles : tiles | 1) * kTileWords;
  }
};

// Calls callback(j) for each bit j of a row-major code that has this value.
template <class Callback>
void for_each_bit(const uint8_t* code, size_t n_bits, bool value, Callback callback) {
  for (size_t first = 0; first < n_bits; first += 64) {
    uint64_t word = 0;
    if (n_bits - first >= 64)
      std::memcpy(&word, code + first / 8, 8);
    else
      std::memcpy(&word, code + first / 8, ceil_div(n_bits - first, 8));
    word = __builtin_bswap64(value ? word : ~word);  // the first bit is now on top
    if (n_bits - first < 64) word &= ~(~uint64_t{0} >> (n_bits - first));
    for (; word; word &= word - 1) callback(first + 63 - std::countr_zero(word));
  }
}

// Converts between row-major codes and planes. Slot i holds row `slot_rows[i]`, or row i if null.
void build_planes(const uint8_t* codes, const uint32_t* slot_rows, size_t n_rows, size_t n_bits,
                  uint64_t* words, Job& job);
void read_planes(const BitPlanes& planes, const uint32_t* slot_rows, size_t n_rows, uint8_t* codes,
                 Job& job);
// Reads the codes of only these rows, a bit at a time. `slot_rows` is null or from `order_by_ones`.
void read_rows(const BitPlanes& planes, const uint32_t* slot_rows, size_t n_rows,
               std::span<const int64_t> rows, uint8_t* codes);

// Fills `slot_rows` with the rows in order of rising popcount.
void order_by_ones(const uint8_t* codes, size_t n_rows, size_t n_bits, uint32_t* slot_rows);

}  // namespace bitkin
