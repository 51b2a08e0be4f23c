#pragma once

// Multi-index hashing (Norouzi et al., 2012): exact search within a small Hamming radius, without
// reading every code. Here a key is an XOR of code bits rather than a substring, and each slot
// holds a sketch of its row's other keys, which rules out most rows before their codes are read.

#include <memory>
#include <vector>

#include "bitkin/search/pipeline.h"
#include "bitkin/storage/hash_table.h"

namespace bitkin {

// One segment's hash tables. Each code bit is XORed into one bit of one table's key, so the keys of
// two codes differ in no more bits, in total, than the codes do.
class MultiIndex {
 public:
  static constexpr size_t kMaxTables = 64, kMaxKeyBits = 26, kMaxFlips = 3;

  // Code bit j goes to bit places[j] % key_bits of table places[j] / key_bits.
  MultiIndex(const Segment& segment, std::span<const uint32_t> places, size_t n_tables,
             size_t key_bits, Job& job);

  size_t n_rows() const { return n_rows_; }
  size_t n_bits() const { return places_.size(); }
  size_t bytes() const;
  const uint8_t* code(size_t row) const { return &codes_[row * code_bytes_]; }

  struct Scratch {
    std::vector<SketchRange> ranges;
    std::vector<uint32_t> rows;
  };

  // Leaves in scratch.rows, with repeats, a superset of the rows within `radius`. Returns false
  // instead if that would take longer than `nanoseconds`.
  bool candidates(const uint8_t* code, size_t radius, double nanoseconds, Scratch& scratch) const;

 private:
  struct Place {
    uint32_t table, bit;
  };
  struct Table {
    std::vector<uint32_t> directory, rows;
    std::vector<uint32_t> sketches;  // each slot's keys in the tables that follow this one
  };

  void keys_of(const uint8_t* code, uint32_t* keys) const;
  uint32_t sketch_of(const uint32_t* keys, size_t table) const;

  size_t n_rows_, code_bytes_, key_bits_, n_sketched_;
  std::vector<Place> places_;
  std::vector<uint8_t> codes_;
  std::vector<Table> tables_;
  std::vector<uint32_t> flips_;  // the masks to XOR into a key, by rising popcount
  size_t n_flips_[kMaxFlips + 1];
};

// Exact search that uses a part's hash tables for the queries where they are faster than its scan.
class MultiIndexFinder final : public Finder {
 public:
  // `tables` has an entry for each part, null where it has none. A top-k search probes the tables
  // within the radius `guess`, and scans if that finds fewer than k rows.
  MultiIndexFinder(const Snapshot& snapshot, std::vector<const MultiIndex*> tables,
                   const uint8_t* codes, double radius, double guess)
      : snapshot_(snapshot),
        tables_(std::move(tables)),
        codes_(codes),
        radius_(radius),
        guess_(guess) {}

  double nanoseconds() const override;
  size_t block() const override { return 256; }
  bool scans() const override { return false; }
  void find(Task& task) const override;

 private:
  void scan(Task& task, const Part& part, const std::vector<size_t>& queries) const;

  const Snapshot& snapshot_;
  std::vector<const MultiIndex*> tables_;
  const uint8_t* codes_;
  double radius_, guess_;
};

}  // namespace bitkin
