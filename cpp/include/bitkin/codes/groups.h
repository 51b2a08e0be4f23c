#pragma once

// Finding equal codes and names, and the sequential steps of deduplication.

#include <cstdint>
#include <span>

#include "bitkin/parallel/job.h"

namespace bitkin {

// Numbers the distinct codes in order of first appearance.
void number_distinct(const uint8_t* codes, size_t n_rows, size_t code_bytes, uint32_t* numbers,
                     Job& job);

// Hashes each name. Name i is text[starts[i]] up to text[starts[i + 1]].
void hash_names(const uint8_t* text, std::span<const int64_t> starts, uint32_t* hashes);

// A radius search's results for consecutive rows: the neighbours of each, nearest first.
struct Neighbours {
  size_t first_row;
  std::span<const int64_t> offsets;
  const int64_t* rows;
};

// Makes each row's owner its nearest earlier neighbour that is kept, if it has one. A row is kept
// if it is its own owner.
void join_kept(const Neighbours& near, uint32_t* owners);

// Merges the components of left[i] and right[i] by union-find. A component's root is its lowest
// row.
void join_components(std::span<const int64_t> left, const int64_t* right, uint32_t* parents);

}  // namespace bitkin
