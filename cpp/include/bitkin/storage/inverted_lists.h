#pragma once

#include <cstddef>
#include <cstdint>

namespace bitkin {

// One segment's codes, list by list. A list's slots are padded to a multiple of 4 with ones whose
// constant is infinite. Its codes are byte 0 of every slot, then byte 1, and so on; within a byte's
// run, slot j of n is at 4 * (j % (n / 4)) + j / (n / 4), the order in which the kernel widens
// them.
struct InvertedLists {
  static constexpr size_t kPadding = 64;  // each array may be read this many items past its end

  const uint32_t* starts = nullptr;  // each list's first slot, and the end
  const uint32_t* rows = nullptr;
  const float* constants = nullptr;
  const float* factors = nullptr;
  const float* excesses = nullptr;
  const uint8_t* codes = nullptr;
  const float* bounds = nullptr;  // each list's largest factor, and then each one's largest excess
  size_t n_slots = 0, largest = 0;  // in all, and in one list

  size_t size(size_t list) const { return starts[list + 1] - starts[list]; }
};

// Row-major codes are a CodeHeader and then their bits.
// Fills n_lists + 1 starts. Throws if a row names a missing list.
void count_list_slots(const uint8_t* codes, size_t n_rows, size_t row_bytes, size_t n_lists,
                      uint32_t* starts);
void fill_list_slots(const uint8_t* codes, size_t n_rows, size_t row_bytes, size_t n_lists,
                     const uint32_t* starts, uint32_t* rows, float* constants, float* factors,
                     float* excesses, float* bounds, uint8_t* slot_codes);
void read_list_slots(const InvertedLists& slots, size_t n_lists, size_t row_bytes, uint8_t* codes);

}  // namespace bitkin
