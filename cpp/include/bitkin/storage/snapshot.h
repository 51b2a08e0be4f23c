#pragma once

#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "bitkin/codes/tversky.h"
#include "bitkin/search/collector.h"
#include "bitkin/storage/bit_planes.h"
#include "bitkin/storage/code_lists.h"
#include "bitkin/storage/hash_table.h"
#include "bitkin/storage/inverted_lists.h"
#include "bitkin/storage/sets.h"
#include "bitkin/storage/vectors.h"

namespace bitkin {

enum class Metric { kHamming, kTanimoto, kL2, kCosine, kInnerProduct, kLp, kJaccard };

// What all of an index's segments have in common.
struct Schema {
  Metric metric = Metric::kHamming;
  size_t n_bits = 0, dim = 0;
  size_t n_tables = 0, key_bits = 0;
  size_t n_lists = 0;
  float p = 2;  // of kLp
  // If set, this mean of `dim` values was subtracted from each dense row before it was stored.
  std::shared_ptr<const std::vector<float>> centre = {};
  Tversky weights = {};  // of kTanimoto

  size_t code_bytes() const { return ceil_div(n_bits, 8); }
  // With p-stable tables, a row's code is its keys and then any short code.
  size_t short_code_bytes() const { return code_bytes() - n_tables * key_bits / 8; }
};

// Rows that never change, in order of id. A segment views memory that the caller keeps alive, and
// has only the fields that its index uses.
struct Segment {
  size_t n_rows = 0;
  const int64_t* ids = nullptr;
  BitPlanes planes;
  const uint32_t* slot_rows = nullptr;  // set when the planes are in another order than the rows
  const uint8_t* blocks = nullptr;      // the codes as byte blocks
  CodeLists code_lists;
  std::vector<HashTable> tables;
  const uint8_t* table_codes = nullptr;  // for each hash table, byte blocks in its slots' order
  const uint8_t* short_codes = nullptr;  // row-major; see hash_tables/short_codes.h
  InvertedLists lists;
  // The same rows twice. In a mapped file, only a read of the second fetches the pages around it.
  Vectors vectors, vectors_in_order;
  Sets sets;
  bool consecutive_ids = false;  // if so, id() need not read the row's id from memory
  std::shared_ptr<const void> own_lists;

  int64_t id(size_t row) const { return consecutive_ids ? ids[0] + int64_t(row) : ids[row]; }
  // A mask has one bit a row, in whole tiles.
  size_t mask_words() const { return ceil_div(n_rows, kTileRows) * kTileWords; }
  // Returns a segment of the same rows, whose own inverted lists hold only those that a mask
  // leaves.
  Segment with_compact_lists(const Schema& schema, const uint64_t* mask, Job& job) const;
};

// A segment, and which of its rows a search may return.
struct Part {
  const Segment* segment;
  const uint64_t* mask;
  size_t first;  // the position of its row 0; positions number the rows of a whole snapshot

  bool eligible(size_t row) const { return mask[row / 64] >> row % 64 & 1; }

  template <class Callback>
  void for_eligible(Callback callback) const {
    for (size_t word = 0, n_words = segment->mask_words(); word < n_words; ++word)
      for (uint64_t bits = mask[word]; bits; bits &= bits - 1)
        callback(64 * word + std::countr_zero(bits));
  }

  void offer(Collector& collector, float distance, size_t row) const {
    if (distance <= collector.bound().distance)
      collector.offer({distance, uint32_t(first + row), segment->id(row)});
  }
};

// An index's rows at one moment. Writers make new snapshots, so searches take no lock.
class Snapshot {
 public:
  static constexpr int64_t kAbsent = -1;

  Snapshot(Schema schema, std::vector<Part> parts, size_t n_eligible);

  const Schema& schema() const { return schema_; }
  const std::vector<Part>& parts() const { return parts_; }
  // In an IVF index, returns every part but the write buffer, which is a last segment whose rows
  // have no codes yet.
  std::span<const Part> parts_with_lists() const {
    const bool has_buffer = !parts_.empty() && !parts_.back().segment->lists.starts;
    return {parts_.data(), parts_.size() - has_buffer};
  }
  size_t n_rows() const { return n_rows_; }
  size_t n_eligible() const { return n_eligible_; }

  const Part& part_at(size_t position) const {
    const Part* part = parts_.data();
    for (size_t n = parts_.size(); n > 1; n -= n / 2)
      part += part[n / 2].first <= position ? n / 2 : 0;
    return *part;
  }

  // Writes the position of each id's eligible row, or kAbsent.
  void locate(std::span<const int64_t> ids, int64_t* positions, Job& job) const;

  // Returns a snapshot of the same rows, in which only those with these ids stay eligible.
  Snapshot restrict(std::span<const int64_t> ids, Job& job) const;
  // Returns a snapshot of the same rows, in which those with these ids are not eligible.
  Snapshot exclude(std::span<const int64_t> ids, Job& job) const;

  // Returns a snapshot whose searches skip the inverted lists that have no eligible row. For each
  // part with lists, `row_lists` gives the list of every row.
  Snapshot skipping_empty_lists(std::span<const uint32_t* const> row_lists) const;
  // Returns a snapshot with its own inverted lists, which hold only the eligible rows. The rows
  // keep their order and their numbers, so searches give the same results.
  Snapshot with_compact_lists(Job& job) const;

  // If not null, this is infinity for each inverted list that searches skip, and 0 for the others.
  const float* list_penalties() const { return penalties_ ? penalties_->data() : nullptr; }
  size_t n_lists_to_rank() const { return schema_.n_lists - n_skipped_lists_; }
  bool lists_are_all_eligible() const { return n_eligible_ == n_listed_; }

 private:
  // Returns a copy that owns its masks. With `keeps`, the rows with these ids are the eligible
  // ones, and otherwise they are the ones that are no longer eligible.
  template <bool keeps>
  Snapshot filtered(std::span<const int64_t> ids, Job& job) const;

  Schema schema_;
  std::vector<Part> parts_;
  size_t n_rows_ = 0, n_eligible_;
  size_t n_listed_;  // the number of rows when the inverted lists were made
  size_t n_skipped_lists_ = 0;
  std::shared_ptr<const std::vector<float>> penalties_;
  std::shared_ptr<const void> own_masks_, own_segments_;
};

}  // namespace bitkin
