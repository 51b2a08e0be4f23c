#include "bitkin/storage/compact_lists.h"

#include <algorithm>

#include "bitkin/search/collector.h"
#include "bitkin/storage/snapshot.h"

namespace bitkin {
namespace {

constexpr uint32_t kNoSlot = UINT32_MAX;

template <class T>
std::vector<T> gathered(const T* values, const std::vector<uint32_t>& slots, T padding) {
  std::vector<T> result(slots.size() + InvertedLists::kPadding, padding);
  for (size_t i = 0; i < slots.size(); ++i)
    if (slots[i] != kNoSlot) result[i] = values[slots[i]];
  return result;
}

}  // namespace

CompactLists::CompactLists(const InvertedLists& lists, size_t n_lists, size_t code_bytes,
                           const uint64_t* mask, Job& job)
    : whole_(lists), starts_(n_lists + 1) {
  std::vector<uint32_t> slots;  // for each new slot, the old one
  for (size_t list = 0; list < n_lists; ++list) {
    const size_t first = lists.starts[list], end = lists.starts[list + 1];
    size_t n = slots.size();
    slots.resize(n + end - first);
    // Rows rise in a list, so a later slot with row 0 is padding.
    for (size_t slot = first; slot < end && (slot == first || lists.rows[slot] > 0); ++slot) {
      slots[n] = uint32_t(slot);
      n += mask[lists.rows[slot] / 64] >> lists.rows[slot] % 64 & 1;
    }
    slots.resize(n);
    slots.resize(starts_[list + 1] = uint32_t(round_up(n, 4)), kNoSlot);
  }
  rows_ = gathered(lists.rows, slots, 0u);
  constants_ = gathered(lists.constants, slots, kInfinity);
  factors_ = gathered(lists.factors, slots, 0.0f);
  excesses_ = gathered(lists.excesses, slots, 0.0f);

  codes_.resize(slots.size() * code_bytes + InvertedLists::kPadding);
  std::vector<uint32_t> sources;  // for each place in a byte's new run, its place in the old run
  for (size_t list = 0; list < n_lists; ++list) {
    if (list % 256 == 255) job.checkpoint();
    const size_t first = starts_[list], size = starts_[list + 1] - first;
    const size_t old_first = lists.starts[list], old_size = lists.size(list);
    sources.assign(size, 0);
    for (size_t j = 0; j < size && slots[first + j] != kNoSlot; ++j)
      sources[InvertedLists::place_in_run(j, size)] =
          uint32_t(InvertedLists::place_in_run(slots[first + j] - old_first, old_size));
    const uint8_t* run = lists.codes + old_first * code_bytes;
    uint8_t* out = &codes_[first * code_bytes];
    for (size_t byte = 0; byte < code_bytes; ++byte, run += old_size)
      for (uint32_t source : sources) *out++ = run[source];
  }
}

InvertedLists CompactLists::view() const {
  InvertedLists lists = whole_;
  lists.starts = starts_.data();
  lists.rows = rows_.data();
  lists.constants = constants_.data();
  lists.factors = factors_.data();
  lists.excesses = excesses_.data();
  lists.codes = codes_.data();
  lists.n_slots = starts_.back();
  return lists;
}

}  // namespace bitkin
