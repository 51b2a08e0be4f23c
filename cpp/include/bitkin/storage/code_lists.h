#pragma once

#include <algorithm>
#include <cstdint>

#include "bitkin/simd/kernels.h"

namespace bitkin {

// One segment's own codes, grouped by inverted list. A slot is a row's place in these arrays. Each
// list is a run of byte blocks, whose last block is only as wide as the rows that it holds.
struct CodeLists {
  const uint32_t* starts = nullptr;  // each list's first slot, and the end
  const uint32_t* rows = nullptr;
  const uint8_t* codes = nullptr;  // may be read kBlockRows bytes past the end
  size_t max_list_size = 0;

  size_t size(size_t list) const { return starts[list + 1] - starts[list]; }

  // Byte j of a code is at `first + j * stride` in `codes`.
  struct Place {
    size_t first, stride;
  };
  Place place(size_t list, size_t slot, size_t code_bytes) const {
    const size_t lane = (slot - starts[list]) % kBlockRows, block = slot - lane;
    return {block * code_bytes + lane, std::min(kBlockRows, starts[list + 1] - block)};
  }
};

}  // namespace bitkin
