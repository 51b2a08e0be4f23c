// Every kernel, for the instruction set whose operations precede this file.

#include "codes.inl"
#include "floats.inl"
#include "planes.inl"
#include "tables.inl"

constexpr Kernels kKernels{
    .name = kName,
    .scan_tile = scan_tile,
    .stream_planes = stream_planes,
    .scan_tables = scan_tables,
    .count_ones = count_ones,
    .hamming_rows = hamming_rows,
    .filter_sketches = filter_sketches,
    .panel_dots = panel_product<Dot>,
    .panel_squared_distances = panel_product<SquaredDistance>,
    .panel_l1_distances = panel_product<L1Distance>,
    .subtract = subtract,
    .all_within = all_within,
    .pack_signs = pack_signs,
    .rows = {kRowKernels<float>, kRowKernels<uint16_t>, kRowKernels<uint8_t>},
};
