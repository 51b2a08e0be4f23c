// Every kernel, for the instruction set whose operations precede this file.

#include "selection.inl"

// The files below use the helpers in selection.inl, so it comes first.
#include "additive.inl"
#include "blocks.inl"
#include "code_lists.inl"
#include "codes.inl"
#include "floats.inl"
#include "functions.inl"
#include "ivf.inl"
#include "planes.inl"
#include "table_scan.inl"

constexpr Kernels kKernels{
    .name = kName,
    .scan_tile = scan_tile,
    .stream_planes = stream_planes,
    .scan_blocks = scan_blocks,
    .scan_code_list = scan_code_list,
    .score_centroid_planes = score_centroid_planes,
    .scan_tables = scan_tables,
    .lower_tables = lower_tables,
    .round_tables = round_tables,
    .extend_beam = extend_beam,
    .transpose_squares = transpose_squares,
    .add_planes_to_count = add_planes_to_count,
    .count_ones = count_ones,
    .hamming_rows = hamming_rows,
    .nibble_distances = nibble_distances,
    .filter_sketches = filter_sketches,
    .byte_dots = integer_product<ByteDots>,
    .short_dots = integer_product<ShortDots>,
    .short_byte_dots = integer_product<ShortByteDots>,
    .quantize_residual = quantize_residual,
    .fill_lookup_tables = fill_lookup_tables,
    .scan_list = scan_list,
    .lane_minima = lane_minima,
    .count_at_or_below = count_at_or_below,
    .keep_at_or_below = keep_at_or_below,
    .find_at_or_below = find_at_or_below,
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
