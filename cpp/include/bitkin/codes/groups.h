#pragma once

// The sequential steps of deduplication.

#include <cstdint>
#include <span>

#include "bitkin/parallel/job.h"

namespace bitkin {

// Numbers the distinct codes in order of first appearance.
void number_distinct(const uint8_t* codes, size_t n_rows, size_t code_bytes, uint32_t* numbers,
                     Job& job);

// The rows near each of a run of rows, nearest first.
struct Neighbours {
  size_t first_row;
  std::span<const int64_t> offsets;
  const int64_t* rows;
};

// Gives each row of the run the nearest earlier row that owns itself, if it has one.
void join_kept(const Neighbours& near, uint32_t* owners);

// Merges components, each of which is a tree under its lowest row.
void join_components(const Neighbours& near, uint32_t* parents);

}  // namespace bitkin
