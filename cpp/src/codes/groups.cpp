#include "bitkin/codes/groups.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <vector>

namespace bitkin {

void number_distinct(const uint8_t* codes, size_t n_rows, size_t code_bytes, uint32_t* numbers,
                     Job& job) {
  constexpr uint32_t kEmpty = UINT32_MAX;
  constexpr size_t kAhead = 16;
  std::vector<uint32_t> first_rows(std::bit_ceil(2 * n_rows + 1), kEmpty);
  const size_t mask = first_rows.size() - 1;
  const auto code = [&](size_t row) {
    return std::string_view(reinterpret_cast<const char*>(codes) + row * code_bytes, code_bytes);
  };
  const auto first_slot = [&](size_t row) {
    return std::hash<std::string_view>()(code(row)) & mask;
  };
  uint32_t n_distinct = 0;
  for (size_t row = 0; row < n_rows; ++row) {
    if (row % 65536 == 0) job.checkpoint();
    if (row + kAhead < n_rows) __builtin_prefetch(&first_rows[first_slot(row + kAhead)]);
    size_t slot = first_slot(row);
    while (first_rows[slot] != kEmpty && code(first_rows[slot]) != code(row))
      slot = (slot + 1) & mask;
    if (first_rows[slot] == kEmpty) first_rows[slot] = uint32_t(row);
    numbers[row] = first_rows[slot] == row ? n_distinct++ : numbers[first_rows[slot]];
  }
}

void hash_names(const uint8_t* text, std::span<const int64_t> starts, uint32_t* hashes) {
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const std::string_view name(reinterpret_cast<const char*>(text) + starts[i],
                                starts[i + 1] - starts[i]);
    hashes[i] = uint32_t(std::hash<std::string_view>()(name));
  }
}

void join_kept(const Neighbours& near, uint32_t* owners) {
  for (size_t i = 0; i + 1 < near.offsets.size(); ++i) {
    const auto row = int64_t(near.first_row + i);
    const int64_t *begin = near.rows + near.offsets[i], *end = near.rows + near.offsets[i + 1];
    const int64_t* kept = std::find_if(
        begin, end, [&](int64_t other) { return other < row && owners[other] == other; });
    if (kept != end) owners[row] = uint32_t(*kept);
  }
}

void join_components(std::span<const int64_t> left, const int64_t* right, uint32_t* parents) {
  const auto root = [&](size_t row) {
    while (parents[row] != row) row = parents[row] = parents[parents[row]];
    return uint32_t(row);
  };
  for (size_t i = 0; i < left.size(); ++i) {
    const uint32_t a = root(left[i]), b = root(right[i]);
    parents[std::max(a, b)] = std::min(a, b);
  }
}

}  // namespace bitkin
