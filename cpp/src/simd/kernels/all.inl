// Every kernel, for the instruction set whose operations precede this file.

#include "selection.inl"

// The others may use its helpers.
#include "codes.inl"
#include "floats.inl"
#include "functions.inl"
#include "ivf.inl"
#include "planes.inl"
#include "tables.inl"

constexpr Kernels kKernels{
    .name = kName,
    .scan_tile = scan_tile,
    .stream_planes = stream_planes,
    .scan_tables = scan_tables,
    .transpose_squares = transpose_squares,
    .add_planes_to_count = add_planes_to_count,
    .count_ones = count_ones,
    .hamming_rows = hamming_rows,
    .filter_sketches = filter_sketches,
    .byte_dots = integer_product<ByteDots>,
    .short_dots = integer_product<ShortDots>,
    .code_offset = code_offset,
    .fill_tables = fill_tables,
    .scan_list = scan_list,
    .lane_minima = lane_minima,
    .count_at_most = count_at_most,
    .keep_at_most = keep_at_most,
    .find_at_most = find_at_most,
    .nth_of_sixteen = nth_of_sixteen,
    .sort_few = sort_few,
    .partition = partition,
    .panel_dots = panel_product<Dot>,
    .panel_squared_distances = panel_product<SquaredDistance>,
    .panel_l1_distances = panel_product<L1Distance>,
    .subtract = subtract,
    .decays = decays,
    .tanhs = tanhs,
    .cosines = cosines,
    .all_within = all_within,
    .pack_signs = pack_signs,
    .reverse_bits = reverse_bits,
    .rows = {kRowKernels<float>, kRowKernels<uint16_t>, kRowKernels<uint8_t>},
};
