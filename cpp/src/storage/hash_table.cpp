#include "bitkin/storage/hash_table.h"

#include <numeric>
#include <vector>

namespace bitkin {

void build_hash_table(const uint32_t* keys, size_t n_rows, size_t key_bits, size_t directory_bits,
                      uint32_t* directory, uint32_t* slot_keys, uint32_t* rows) {
  const size_t n_entries = size_t{1} << directory_bits, shift = key_bits - directory_bits;
  const auto entry = [&](size_t row) { return uint64_t{keys[row]} >> shift; };
  std::fill_n(directory, n_entries + 1, 0);
  for (size_t row = 0; row < n_rows; ++row) ++directory[entry(row)];
  std::inclusive_scan(directory, directory + n_entries + 1, directory);
  for (size_t row = n_rows; row-- > 0;) {
    const uint32_t slot = --directory[entry(row)];
    rows[slot] = uint32_t(row);
    if (shift) slot_keys[slot] = keys[row];
  }
  if (!shift) return;

  std::vector<uint64_t> pairs;
  for (size_t e = 0; e < n_entries; ++e) {
    const size_t begin = directory[e], end = directory[e + 1];
    if (std::is_sorted(slot_keys + begin, slot_keys + end)) continue;
    pairs.clear();
    for (size_t slot = begin; slot < end; ++slot)
      pairs.push_back(uint64_t{slot_keys[slot]} << 32 | rows[slot]);
    std::sort(pairs.begin(), pairs.end());
    for (size_t slot = begin; slot < end; ++slot) {
      slot_keys[slot] = uint32_t(pairs[slot - begin] >> 32);
      rows[slot] = uint32_t(pairs[slot - begin]);
    }
  }
}

}  // namespace bitkin
