#pragma once

#include <cstddef>
#include <cstdint>

#include "bitkin/storage/list_slots.h"

namespace bitkin {

// The start of each row-major IVF code; the code's bits follow it. With s those bits as +1 or -1,
// and z the query's weighted coordinate for each bit, the squared distance is about
//
//   (distance to the centroid)^2 + constant - factor * z.s
//
// The excess is the length by which a row extends further into uncoded directions than typical rows
// do, as a row from a new topic may. No code says where that part points, so the query's own
// uncoded part is assumed to point the same way. That can rank the row too high, but never too low.
struct CodeHeader {
  uint32_t list;  // the row's inverted list
  float constant, factor, excess;
};

// One segment's codes, with an entry in each array for every slot. Each list
// is padded to a multiple of 4 slots, and the padding's constant is infinite. A list's codes are
// byte 0 of every slot, then byte 1, and so on. Within a byte's run, slot j of n is at
// 4 * (j % (n / 4)) + j / (n / 4), the order in which the kernel widens them.
struct InvertedLists : ListSlots {
  static constexpr size_t kPadding = 64;  // each array may be read this many items past its end

  const float* constants = nullptr;
  const float* factors = nullptr;
  const float* excesses = nullptr;
  const uint8_t* codes = nullptr;
  const float* bounds = nullptr;  // each list's largest factor, and then each one's largest excess
  size_t n_slots = 0;

  static size_t place_in_run(size_t j, size_t n) { return 4 * (j % (n / 4)) + j / (n / 4); }
};

// These convert between row-major codes and inverted lists. The first fills n_lists + 1 starts, and
// throws if a row names a missing list.
void count_list_slots(const uint8_t* codes, size_t n_rows, size_t row_bytes, size_t n_lists,
                      uint32_t* starts);
void fill_list_slots(const uint8_t* codes, size_t n_rows, size_t row_bytes, size_t n_lists,
                     const uint32_t* starts, uint32_t* rows, float* constants, float* factors,
                     float* excesses, float* bounds, uint8_t* slot_codes);
void read_list_slots(const InvertedLists& lists, size_t n_lists, size_t row_bytes, uint8_t* codes);

}  // namespace bitkin
