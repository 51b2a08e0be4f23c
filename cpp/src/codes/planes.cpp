#include "bitkin/codes/planes.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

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

  // Up to a word from each of `count` rows, and zeros for the rest.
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

// np.packbits puts a byte's first bit on top.
constexpr size_t position_in_word(size_t bit) { return (bit % 64) ^ 7; }

}  // namespace

void build_planes(const uint8_t* codes, const uint32_t* slot_rows, size_t n_rows, size_t n_bits,
                  uint64_t* words, Job& job) {
  const size_t code_bytes = ceil_div(n_bits, 8), stride = BitPlanes::stride_for(n_rows);
  job.for_blocks(stride / kTileWords, 30.0 * n_bits, [&](size_t begin, size_t end) {
    std::vector<uint8_t> gathered(slot_rows ? std::min(n_rows, kTileRows) * code_bytes : 0);
    for (size_t tile = begin; tile < end; ++tile) {
      const size_t first = std::min(n_rows, tile * kTileRows);
      const size_t count = std::min(kTileRows, n_rows - first);
      const uint8_t* rows = slot_rows ? gathered.data() : codes + first * code_bytes;
      for (size_t i = 0; slot_rows && i < count; ++i)
        std::memcpy(&gathered[i * code_bytes], codes + slot_rows[first + i] * code_bytes,
                    code_bytes);
      const auto write = [&](size_t plane, const uint64_t* from) {
        std::copy_n(from, kTileWords, words + plane * stride + tile * kTileWords);
      };

      for (size_t byte = 0; byte < code_bytes; byte += 8) {
        Squares squares;
        squares.gather(rows + byte, count, code_bytes, code_bytes - byte);
        squares.transpose();
        for (size_t bit = byte * 8; bit < std::min(n_bits, byte * 8 + 64); ++bit)
          write(bit, squares.words[position_in_word(bit)]);
      }

      uint32_t ones[kTileRows];
      kernels().count_ones(rows, count, code_bytes, ones);
      Squares squares{};
      for (size_t i = 0; i < count; ++i) squares.of_row(i) = n_bits - ones[i];
      squares.transpose();
      for (size_t plane = n_bits; plane < BitPlanes::planes_for(n_bits); ++plane)
        write(plane, squares.words[plane - n_bits]);
    }
  });
}

void read_planes(const BitPlanes& planes, const uint32_t* slot_rows, size_t n_rows, uint8_t* codes,
                 Job& job) {
  const size_t code_bytes = ceil_div(planes.n_bits, 8);
  job.for_blocks(ceil_div(n_rows, kTileRows), 30.0 * planes.n_bits, [&](size_t begin, size_t end) {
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
          copy_up_to_word(codes + row * code_bytes + byte, &squares.of_row(i), code_bytes - byte);
        }
      }
    }
  });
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
