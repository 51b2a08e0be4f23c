#pragma once

// Banding (Indyk and Motwani, 1998; Broder, 1997). A band is a run of a sketch's bytes, and two
// sets are candidates if they agree in the whole of any band.

#include <cstring>
#include <vector>

#include "bitkin/parallel/job.h"
#include "bitkin/sets/hashing.h"
#include "bitkin/storage/sets.h"

namespace bitkin {

struct Banding {
  static constexpr size_t kMaxWidth = 8;

  size_t width = 0, n_bands = 0;  // with no bands, all sets are candidates

  uint64_t key(const uint8_t* sketch, size_t band) const {
    const size_t first = band * width, at = std::min(first, kSketchBytes - kMaxWidth);
    uint64_t bytes;
    std::memcpy(&bytes, sketch + at, sizeof bytes);
    return bytes >> 8 * (first - at) << 8 * (kMaxWidth - width);
  }

  bool are_candidates(const uint8_t* a, const uint8_t* b) const {
    for (size_t band = 0; band < n_bands; ++band)
      if (key(a, band) == key(b, band)) return true;
    return n_bands == 0;
  }

  bool operator==(const Banding&) const = default;
};

// A hash table of one segment's rows for each band. Empty sets are left out.
//
// An entry holds a row in its high bits. Its other bits are more of the key's hash, which rule out
// most of the bucket's other keys without a look at their sketches.
class BandTables {
 public:
  BandTables(const Sets& sets, size_t n_rows, Banding banding, Job& job);

  Banding banding() const { return banding_; }
  size_t n_rows() const { return n_rows_; }
  size_t bytes() const { return 4 * banding_.n_bands * (n_rows_ + n_buckets_ + 1); }

  struct Bucket {
    std::span<const uint32_t> entries;
    uint32_t tag;  // that of the entries which may have the key
  };
  // Writes the sketch's bucket in each band.
  void find(const uint8_t* sketch, Bucket* buckets) const;

  template <class Callback>
  void for_each_row(const Bucket& bucket, Callback callback) const {
    for (uint32_t entry : bucket.entries)
      if ((entry & tag_mask()) == bucket.tag) callback(entry >> tag_bits_);
  }

 private:
  uint32_t tag_mask() const { return (1u << tag_bits_) - 1; }
  size_t bucket_of(uint64_t hash) const { return (hash >> 32) * n_buckets_ >> 32; }

  struct Table {
    std::vector<uint32_t> starts, entries;
  };

  Banding banding_;
  size_t n_rows_, n_buckets_;
  unsigned tag_bits_;
  std::vector<Table> tables_;
};

}  // namespace bitkin
