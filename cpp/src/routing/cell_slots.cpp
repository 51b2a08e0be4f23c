#include "bitkin/routing/cell_slots.h"

#include <cstring>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "bitkin/routing/cell_coder.h"

namespace bitkin {
namespace {

CellHeader header_of(const uint8_t* code) {
  CellHeader header;
  std::memcpy(&header, code, sizeof header);
  return header;
}

// Where byte 0 of a slot is. Its other bytes follow at steps of the cell's size.
size_t code_start(size_t first, size_t size, size_t slot, size_t code_bytes) {
  const size_t j = slot - first, quarter = size / 4;
  return first * code_bytes + 4 * (j % quarter) + j / quarter;
}

}  // namespace

void count_cell_slots(const uint8_t* codes, size_t n_rows, size_t row_bytes, size_t n_cells,
                      uint32_t* starts) {
  std::fill_n(starts, n_cells + 1, 0);
  for (size_t row = 0; row < n_rows; ++row) {
    const uint32_t cell = header_of(codes + row * row_bytes).cell;
    if (cell >= n_cells) throw std::invalid_argument("a code names a missing cell");
    ++starts[cell];
  }
  std::transform_exclusive_scan(starts, starts + n_cells + 1, starts, 0u, std::plus(),
                                [](uint32_t count) { return uint32_t(round_up(count, 4)); });
}

void fill_cell_slots(const uint8_t* codes, size_t n_rows, size_t row_bytes, size_t n_cells,
                     const uint32_t* starts, uint32_t* rows, float* constants, float* factors,
                     float* excesses, float* bounds, uint8_t* slot_codes) {
  const size_t code_bytes = row_bytes - sizeof(CellHeader), n_slots = starts[n_cells];
  std::fill_n(rows, n_slots + CellSlots::kPadding, 0);
  std::fill_n(constants, n_slots + CellSlots::kPadding, kInfinity);
  std::fill_n(factors, n_slots + CellSlots::kPadding, 0.0f);
  std::fill_n(excesses, n_slots + CellSlots::kPadding, 0.0f);
  std::fill_n(bounds, 2 * n_cells, 0.0f);
  std::fill_n(slot_codes, n_slots * code_bytes + CellSlots::kPadding, 0);
  std::vector<uint32_t> ends(starts, starts + n_cells);
  for (size_t row = 0; row < n_rows; ++row)
    rows[ends[header_of(codes + row * row_bytes).cell]++] = uint32_t(row);

  for (size_t cell = 0; cell < n_cells; ++cell) {
    const size_t first = starts[cell], size = starts[cell + 1] - first;
    for (size_t slot = first; slot < ends[cell]; ++slot) {
      __builtin_prefetch(codes + rows[slot + 16] * row_bytes);
      const uint8_t* code = codes + rows[slot] * row_bytes;
      constants[slot] = header_of(code).constant;
      factors[slot] = header_of(code).factor;
      excesses[slot] = header_of(code).excess;
      bounds[cell] = std::max(bounds[cell], factors[slot]);
      bounds[n_cells + cell] = std::max(bounds[n_cells + cell], excesses[slot]);
      uint8_t* out = slot_codes + code_start(first, size, slot, code_bytes);
      for (size_t byte = 0; byte < code_bytes; ++byte)
        out[byte * size] = code[sizeof(CellHeader) + byte];
    }
  }
}

void read_cell_slots(const CellSlots& slots, size_t n_cells, size_t row_bytes, uint8_t* codes) {
  const size_t code_bytes = row_bytes - sizeof(CellHeader);
  for (uint32_t cell = 0; cell < n_cells; ++cell) {
    const size_t first = slots.starts[cell], size = slots.starts[cell + 1] - first;
    for (size_t slot = first; slot < first + size; ++slot) {
      if (slot > first && slots.rows[slot] == 0) break;  // rows rise in a cell, so this is padding
      const CellHeader header{cell, slots.constants[slot], slots.factors[slot],
                              slots.excesses[slot]};
      uint8_t* out = codes + slots.rows[slot] * row_bytes;
      std::memcpy(out, &header, sizeof header);
      const uint8_t* code = slots.codes + code_start(first, size, slot, code_bytes);
      for (size_t byte = 0; byte < code_bytes; ++byte)
        out[sizeof header + byte] = code[byte * size];
    }
  }
}

}  // namespace bitkin
