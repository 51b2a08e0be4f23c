#pragma once

#include <algorithm>
#include <cstdint>

#include "bitkin/simd/kernels.h"
#include "bitkin/storage/list_slots.h"

namespace bitkin {

// One segment's own codes, in the order of their slots. Each
// list is a run of byte blocks, whose last block is only as wide as the rows that it holds.
struct CodeLists : ListSlots {
  const uint8_t* codes = nullptr;  // may be read kBlockRows bytes past the end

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
