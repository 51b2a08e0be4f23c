#include "bitkin/storage/bit_planes.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "bitkin/costs.h"

namespace bitkin {
namespace {

void copy_up_to_word(void* to, const void* from, size_t bytes) {
  if (bytes >= 8)
    std::memcpy(to, from, 8);
  else
    std::memcpy(to, from, bytes);
}

// The 64 x 64 bit matrices of one tile, side by side.
struct alignas(64) Squares {
  uint64_t words[64][kTileWords];

  uint64_t& of_row(size_t row) { return words[row % 64][row / 64]; }

  // Copies up to a word from each of `count` rows, and zeroes the rest.
  void gather(const uint8_t* rows, size_t count, size_t stride, size_t bytes) {
    if (count == kTileRows && bytes >= 8) {
      for (size_t lane = 0; lane < kTileWords; ++lane)
        for (size_t i = 0; i < 64; ++i, rows += stride) std::memcpy(&words[i][lane], rows, 8);
      return;
    }
    *this = {};
    for (size_t i = 0; i < count; ++i) copy_up_to_word(&of_row(i), rows + i * stride, bytes);
  }

  void transpose() { kernels().transpose_squares(words[0]); }
};

// Counts each row's zeros, as planes. It starts at ~n_bits, so adding the ones leaves ~zeros.
struct alignas(64) ZeroCount {
  uint64_t levels[kMaxLevels][kTileWords];

  explicit ZeroCount(size_t n_bits) {
    for (size_t level = 0; level < kMaxLevels; ++level)
      std::fill_n(levels[level], kTileWords, (n_bits >> level & 1) - 1);
  }

  void add(const Squares& planes) { kernels().add_planes_to_count(planes.words[0], levels[0]); }

  // Slots past the tile's rows get a count of 0.
  void finish(size_t n_rows) {
    uint64_t used[kTileWords];
    for (size_t word = 0; word < kTileWords; ++word) {
      const size_t n_used = n_rows - std::min(n_rows, word * 64);
      used[word] = n_used >= 64 ? ~uint64_t{0} : (uint64_t{1} << n_used) - 1;
    }
    for (auto& level : levels)
      for (size_t word = 0; word < kTileWords; ++word) level[word] = ~level[word] & used[word];
  }
};

// np.packbits puts a byte's first bit on top.
constexpr size_t position_in_word(size_t bit) { return (bit % 64) ^ 7; }

// Finds the rows' slots by binary search. Slots are in order of popcount, and then of row.
void find_slots(const BitPlanes& planes, const uint32_t* slot_rows, size_t n_rows,
                std::span<const int64_t> rows, std::vector<size_t>& slots) {
  for (const uint32_t *run = slot_rows, *end; run < slot_rows + n_rows; run = end) {
    const size_t ones = planes.ones_at(run - slot_rows);
    end = std::partition_point(run + 1, slot_rows + n_rows, [&](const uint32_t& entry) {
      return planes.ones_at(&entry - slot_rows) == ones;
    });
    for (size_t i = 0; i < rows.size(); ++i)
      if (const uint32_t* at = std::lower_bound(run, end, rows[i]); at < end && *at == rows[i])
        slots[i] = at - slot_rows;
  }
}

}  // namespace

void build_planes(const uint8_t* codes, const uint32_t* slot_rows, size_t n_rows, size_t n_bits,
                  uint64_t* words, Job& job) {
  const size_t code_bytes = ceil_div(n_bits, 8), stride = BitPlanes::stride_for(n_rows);
  job.for_blocks(stride / kTileWords, costs::transpose_tile(n_bits), [&](size_t begin, size_t end) {
    std::vector<uint8_t> gathered(slot_rows ? std::min(n_rows, kTileRows) * code_bytes : 0);
    for (size_t tile = begin; tile < end; ++tile) {
      const size_t first = std::min(n_rows, tile * kTileRows);
      const size_t count = std::min(kTileRows, n_rows - first);
      const uint8_t* rows = slot_rows ? gathered.data() : codes + first * code_bytes;
      for (size_t i = 0; slot_rows && i < count; ++i)
        std::memcpy(&gathered[i * code_bytes], codes + slot_rows[first + i] * code_bytes,
                    code_bytes);
      const auto write = [&](size_t plane, const uint64_t* from) {
        uint64_t* to = words + plane * stride + tile * kTileWords;
        std::memcpy(to, from, kTileWords * 8);
        // There are too many planes for the hardware prefetcher to follow.
        __builtin_prefetch(to + kTileWords, 1, 2);
      };

      ZeroCount zeros(n_bits);
      for (size_t byte = 0; byte < code_bytes; byte += 8) {
        Squares squares;
        squares.gather(rows + byte, count, code_bytes, code_bytes - byte);
        squares.transpose();
        zeros.add(squares);
        for (size_t bit = byte * 8; bit < std::min(n_bits, byte * 8 + 64); ++bit)
          write(bit, squares.words[position_in_word(bit)]);
      }
      zeros.finish(count);
      for (size_t plane = n_bits; plane < BitPlanes::planes_for(n_bits); ++plane)
        write(plane, zeros.levels[plane - n_bits]);
    }
  });
}

void read_planes(const BitPlanes& planes, const uint32_t* slot_rows, size_t n_rows, uint8_t* codes,
                 Job& job) {
  const size_t code_bytes = ceil_div(planes.n_bits, 8);
  job.for_blocks(
      ceil_div(n_rows, kTileRows), costs::transpose_tile(planes.n_bits),
      [&](size_t begin, size_t end) {
        for (size_t tile = begin; tile < end; ++tile) {
          const size_t first = tile * kTileRows, count = std::min(kTileRows, n_rows - first);
          for (size_t byte = 0; byte < code_bytes; byte += 8) {
            Squares squares{};
            for (size_t bit = byte * 8; bit < std::min(planes.n_bits, byte * 8 + 64); ++bit)
              std::copy_n(planes.words + bit * planes.stride + tile * kTileWords, kTileWords,
                          squares.words[position_in_word(bit)]);
            squares.transpose();
            for (size_t i = 0; i < count; ++i) {
              const size_t row = slot_rows ? slot_rows[first + i] : first + i;
              copy_up_to_word(codes + row * code_bytes + byte, &squares.of_row(i),
                              code_bytes - byte);
            }
          }
        }
      });
}

void read_rows(const BitPlanes& planes, const uint32_t* slot_rows, size_t n_rows,
               std::span<const int64_t> rows, uint8_t* codes) {
  const size_t code_bytes = ceil_div(planes.n_bits, 8);
  std::vector<size_t> slots(rows.begin(), rows.end());
  if (slot_rows) find_slots(planes, slot_rows, n_rows, rows, slots);
  std::fill_n(codes, rows.size() * code_bytes, 0);
  for (size_t i = 0; i < rows.size(); ++i)
    for (size_t bit = 0; bit < planes.n_bits; ++bit)
      codes[i * code_bytes + bit / 8] |= planes.bit_at(bit, slots[i]) << (7 - bit % 8);
}

void order_by_ones(const uint8_t* codes, size_t n_rows, size_t n_bits, uint32_t* slot_rows) {
  const size_t code_bytes = ceil_div(n_bits, 8);
  std::vector<uint32_t> ones(n_rows), next_slot(code_bytes * 8 + 1);
  kernels().count_ones(codes, n_rows, code_bytes, ones.data());
  for (uint32_t count : ones) ++next_slot[count];
  std::exclusive_scan(next_slot.begin(), next_slot.end(), next_slot.begin(), 0u);
  for (size_t row = 0; row < n_rows; ++row) slot_rows[next_slot[ones[row]]++] = uint32_t(row);
}

}  // namespace bitkin
