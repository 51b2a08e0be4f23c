#pragma once

// Turns UTF-8 texts into sets of shingles, each a 64-bit hash of some words or characters in a row.

#include <cstdint>
#include <span>
#include <vector>

#include "bitkin/parallel/job.h"

namespace bitkin {

// Text i is bytes[starts[i]] up to bytes[starts[i + 1]]. A byte that is not UTF-8 parts words.
struct Texts {
  std::span<const int64_t> starts;
  const uint8_t* bytes;

  size_t size() const { return starts.size() - 1; }
  std::span<const uint8_t> operator[](size_t i) const {
    return {bytes + starts[i], bytes + starts[i + 1]};
  }
};

// The core knows no Unicode. Its caller describes each code point in a table of kCodePoints
// entries, and need fill only those of ASCII and of distinct_code_points. An entry is the
// normalised code point, or 0 for one that parts words, and these flags.
constexpr size_t kCodePoints = 0x110000;
constexpr uint32_t kStandsAlone = 1u << 30;   // it is a word by itself
constexpr uint32_t kNeedsContext = 1u << 31;  // its text must be normalised whole, by the caller

// Returns those beyond ASCII.
std::vector<uint32_t> distinct_code_points(const Texts& texts);
// Returns the numbers of the texts that hold a code point with kNeedsContext.
std::vector<int64_t> texts_needing_context(const Texts& texts, const uint32_t* table);

struct Shingling {
  const uint32_t* table;
  size_t ngram;
  // Otherwise by word. Characters are those of the words, with one space wherever they are parted.
  bool by_character;
};

// Makes sets on all of a job's threads, and then writes them end to end.
class SetBuilder {
 public:
  SetBuilder(const Texts& texts, const Shingling& shingling, Job& job);
  // From rows of members that may repeat.
  SetBuilder(std::span<const int64_t> starts, const uint64_t* members, Job& job);

  size_t n_members() const;
  void write(int64_t* starts, uint64_t* members, Job& job) const;

 private:
  struct Block {
    size_t first_row = 0;
    std::vector<uint64_t> members;
    std::vector<size_t> ends;
  };

  template <class MembersOf>
  void build(std::span<const int64_t> starts, MembersOf members_of, Job& job);

  std::vector<Block> blocks_;
};

}  // namespace bitkin
