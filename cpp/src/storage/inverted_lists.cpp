#include "bitkin/storage/inverted_lists.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "bitkin/parallel/job.h"
#include "bitkin/search/collector.h"

namespace bitkin {
namespace {

CodeHeader header_of(const uint8_t* code) {
  CodeHeader header;
  std::memcpy(&header, code, sizeof header);
  return header;
}

// Returns where byte 0 of a slot's code is. Its other bytes follow at steps of the list's size.
size_t code_start(size_t first, size_t size, size_t slot, size_t code_bytes) {
  return first * code_bytes + InvertedLists::place_in_run(slot - first, size);
}

}  // namespace

void count_list_slots(const uint8_t* codes, size_t n_rows, size_t row_bytes, size_t n_lists,
                      uint32_t* starts) {
  std::fill_n(starts, n_lists + 1, 0);
  for (size_t row = 0; row < n_rows; ++row) {
    const uint32_t list = header_of(codes + row * row_bytes).list;
    if (list >= n_lists) throw std::invalid_argument("a code names a missing list");
    ++starts[list];
  }
  std::transform_exclusive_scan(starts, starts + n_lists + 1, starts, 0u, std::plus(),
                                [](uint32_t count) { return uint32_t(round_up(count, 4)); });
}

void fill_list_slots(const uint8_t* codes, size_t n_rows, size_t row_bytes, size_t n_lists,
                     const uint32_t* starts, uint32_t* rows, float* constants, float* factors,
                     float* excesses, float* bounds, uint8_t* slot_codes) {
  const size_t code_bytes = row_bytes - sizeof(CodeHeader), n_slots = starts[n_lists];
  std::fill_n(rows, n_slots + InvertedLists::kPadding, 0);
  std::fill_n(constants, n_slots + InvertedLists::kPadding, kInfinity);
  std::fill_n(factors, n_slots + InvertedLists::kPadding, 0.0f);
  std::fill_n(excesses, n_slots + InvertedLists::kPadding, 0.0f);
  std::fill_n(bounds, 2 * n_lists, 0.0f);
  std::fill_n(slot_codes, n_slots * code_bytes + InvertedLists::kPadding, 0);
  std::vector<uint32_t> ends(starts, starts + n_lists);
  for (size_t row = 0; row < n_rows; ++row)
    rows[ends[header_of(codes + row * row_bytes).list]++] = uint32_t(row);

  for (size_t list = 0; list < n_lists; ++list) {
    const size_t first = starts[list], size = starts[list + 1] - first;
    for (size_t slot = first; slot < ends[list]; ++slot) {
      __builtin_prefetch(codes + rows[slot + 16] * row_bytes);
      const uint8_t* code = codes + rows[slot] * row_bytes;
      constants[slot] = header_of(code).constant;
      factors[slot] = header_of(code).factor;
      excesses[slot] = header_of(code).excess;
      bounds[list] = std::max(bounds[list], factors[slot]);
      bounds[n_lists + list] = std::max(bounds[n_lists + list], excesses[slot]);
      uint8_t* out = slot_codes + code_start(first, size, slot, code_bytes);
      for (size_t byte = 0; byte < code_bytes; ++byte)
        out[byte * size] = code[sizeof(CodeHeader) + byte];
    }
  }
}

void read_list_slots(const InvertedLists& lists, size_t n_lists, size_t row_bytes, uint8_t* codes) {
  const size_t code_bytes = row_bytes - sizeof(CodeHeader);
  for (uint32_t list = 0; list < n_lists; ++list) {
    const size_t first = lists.starts[list], size = lists.starts[list + 1] - first;
    for (size_t slot = first; slot < first + size; ++slot) {
      if (slot > first && lists.rows[slot] == 0) break;  // rows rise in a list, so this is padding
      const CodeHeader header{list, lists.constants[slot], lists.factors[slot],
                              lists.excesses[slot]};
      uint8_t* out = codes + lists.rows[slot] * row_bytes;
      std::memcpy(out, &header, sizeof header);
      const uint8_t* code = lists.codes + code_start(first, size, slot, code_bytes);
      for (size_t byte = 0; byte < code_bytes; ++byte)
        out[sizeof header + byte] = code[byte * size];
    }
  }
}

}  // namespace bitkin
