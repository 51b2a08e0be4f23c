#pragma once

#include <vector>

#include "bitkin/parallel/job.h"
#include "bitkin/storage/inverted_lists.h"

namespace bitkin {

// A copy of one segment's inverted lists, with only the rows that a mask leaves.
class CompactLists {
 public:
  CompactLists(const InvertedLists& lists, size_t n_lists, size_t code_bytes, const uint64_t* mask,
               Job& job);

  // The bounds stay those of the whole lists, so that lists are probed in the same order.
  InvertedLists view() const;

 private:
  InvertedLists whole_;
  std::vector<uint32_t> starts_, rows_;
  std::vector<float> constants_, factors_, excesses_;
  std::vector<uint8_t> codes_;
};

}  // namespace bitkin
