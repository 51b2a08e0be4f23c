#pragma once

// Saved indexes hold the results of these functions, so they must never change.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "bitkin/parallel/reused.h"

namespace bitkin {

constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio

// SplitMix64's finalizer: a bijection in which every input bit moves every output bit.
constexpr uint64_t mix(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

// A set by open addressing, which is cleared and filled again for each row.
class MemberTable {
 public:
  void reset(size_t max_members) {
    // At a low load, few look-ups meet another member, and so few branches are mispredicted.
    const size_t n_slots = std::bit_ceil(max_members * (max_members < 4096 ? 4 : 2) + 2);
    std::fill_n(slots_.with_room(n_slots), n_slots, 0);
    mask_ = n_slots - 1;
    shift_ = std::countl_zero(uint64_t{mask_});
    has_zero_ = false;
  }

  // Returns whether the member is new.
  bool insert(uint64_t member) {
    if (member == 0) return !std::exchange(has_zero_, true);
    return std::exchange(slot_of(member), member) == 0;
  }

  bool contains(uint64_t member) const { return member == 0 ? has_zero_ : slot_of(member) != 0; }
  size_t n_slots() const { return slots_.size(); }

 private:
  uint64_t& slot_of(uint64_t member) const {
    uint64_t* const slots = slots_.data();
    size_t at = (member ^ member >> 32) * kOddMultiplier >> shift_;
    while (std::min(slots[at], slots[at] ^ member) != 0) at = (at + 1) & mask_;
    return slots[at];
  }

  Buffer<uint64_t> slots_;  // 0 marks an empty one
  size_t mask_ = 0;
  int shift_ = 0;
  bool has_zero_ = false;
};

}  // namespace bitkin
