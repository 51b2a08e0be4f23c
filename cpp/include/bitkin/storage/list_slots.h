#pragma once

#include <cstddef>
#include <cstdint>

namespace bitkin {

// One segment's rows, grouped by inverted list. A slot is a row's place in `rows`.
struct ListSlots {
  const uint32_t* starts = nullptr;  // each list's first slot, and the end
  const uint32_t* rows = nullptr;
  size_t max_list_size = 0;

  size_t size(size_t list) const { return starts[list + 1] - starts[list]; }
};

}  // namespace bitkin
