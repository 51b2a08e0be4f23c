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
    .panel_dots = panel_product<Dot>,
    .panel_squared_distances = panel_product<SquaredDistance>,
    .subtract = subtract,
    .all_within = all_within,
    .pack_signs = pack_signs,
    .rows = {kRowKernels<float>, kRowKernels<uint16_t>, kRowKernels<uint8_t>},
};
