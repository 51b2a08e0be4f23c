// The kernels of scans and of float rows. Items are rows, times queries.

#include <numeric>

#include "bitkin/storage/bit_planes.h"
#include "support.h"

namespace {

using namespace bitkin;
using namespace bitkin::micro;

template <bool Stream>
void planes(State& state, const Kernels* set) {
  const size_t n_bits = state.range(0), n_planes = BitPlanes::planes_for(n_bits);
  const size_t n_tiles = Stream ? kStreamTiles : 1, n_queries = Stream ? 1 : 64;
  const size_t stride = BitPlanes::stride_for(n_tiles * kTileRows);
  const auto words = noise<uint64_t>((n_planes + 1) * stride), eligible = noise<uint64_t>(stride);
  auto plane_numbers = noise<uint32_t>(n_queries * n_bits / 2, n_bits);
  for (uint32_t& plane : plane_numbers) plane *= kTileWords;
  std::vector<PlaneQuery> queries;
  for (size_t q = 0; q < n_queries; ++q)
    queries.push_back(
        {&plane_numbers[q * n_bits / 2], uint32_t(n_bits / 2), 0, {}});  // nothing passes
  const PlaneScan scan{words.data(),         stride,          n_bits,  n_planes,
                       score_levels(n_bits), eligible.data(), nullptr, nullptr};
  measure(state, n_tiles * kTileRows * n_queries, [&] {
    Stream ? set->stream_planes(scan, queries[0], n_tiles)
           : set->scan_tile(scan, queries.data(), n_queries);
  });
}

void byte_blocks(State& state, const Kernels* set) {
  const size_t code_bytes = state.range(0) / 8, n_blocks = 16, n_queries = 16;
  const auto blocks = noise<uint8_t>(n_blocks * kBlockRows * code_bytes);
  const auto entries = noise<uint8_t>(code_bytes * 32, 16);
  const std::vector<BlockQuery> queries(n_queries, {entries.data(), 0});
  std::vector<BlockReport> reports(n_queries * n_blocks * kBlockRows / kMinReportRows + 1);
  measure(state, n_blocks * kBlockRows * n_queries, [&] {
    set->scan_blocks({blocks.data(), n_blocks, code_bytes}, queries.data(), n_queries,
                     reports.data());
  });
}

void tables(State& state, const Kernels* set) {
  const size_t code_bytes = std::min<size_t>(32, state.range(0) / 8), n_rows = 1024, n_queries = 16;
  const auto codes = noise<uint8_t>(n_rows * code_bytes),
             entries = noise<uint8_t>(code_bytes * kCodewords);
  const std::vector<BlockQuery> queries(n_queries, {entries.data(), 0});
  std::vector<BlockReport> reports(n_queries * n_rows / kMinReportRows + 1);
  measure(state, n_rows * n_queries, [&] {
    set->scan_tables({codes.data(), n_rows, code_bytes, codes.data()}, queries.data(), n_queries,
                     reports.data());
  });
}

void beam_step(State& state, const Kernels* set) {
  const size_t n_earlier = std::min<size_t>(31, state.range(0) / 16);
  const auto values = noise<float>(kCodewords, 8);
  const std::vector<const float*> rows(n_earlier, values.data());
  std::vector<float> out(kCodewords);
  measure(state, kCodewords, [&] {
    set->extend_beam({rows.data(), n_earlier, values.data(), values.data(), 1, 1, 1}, out.data());
  });
}

void code_list(State& state, const Kernels* set) {
  const size_t code_bytes = state.range(0) / 8, n_rows = 300, n_queries = 12;
  const auto codes = noise<uint8_t>(n_rows * code_bytes + kBlockRows);
  const auto query = noise<uint8_t>(code_bytes);
  const std::vector<BlockQuery> queries(n_queries, {query.data(), 0});
  std::vector<CodeListReport> reports(n_queries * ceil_div(n_rows, kBlockRows) + 1);
  measure(state, n_rows * n_queries, [&] {
    set->scan_code_list({codes.data(), n_rows, code_bytes, true, codes.data(), 0}, queries.data(),
                        n_queries, reports.data());
  });
}

void centroid_planes(State& state, const Kernels* set) {
  const size_t code_bytes = state.range(0) / 8, n = 1024, n_queries = 8;
  const auto codes = noise<uint8_t>(2 * n * code_bytes), query = noise<uint8_t>(code_bytes);
  const std::vector<BlockQuery> queries(n_queries, {query.data(), 0});
  const auto terms = noise<float>(n, 8);
  std::vector<float> out(n * n_queries);
  measure(state, n * n_queries, [&] {
    set->score_centroid_planes({codes.data(), n, code_bytes, true, queries.data(), n_queries, 1,
                                terms.data(), terms.data(), terms.data(), out.data()});
  });
}

constexpr size_t kRows = 48;

void transpose_squares(State& state, const Kernels* set) {
  auto words = noise<uint64_t>(kTileRows);
  measure(state, kTileRows, [&] { set->transpose_squares(words.data()); });
}

void add_planes_to_count(State& state, const Kernels* set) {
  auto planes = noise<uint64_t>(kTileRows), count = noise<uint64_t>(kMaxLevels * kTileWords);
  measure(state, kTileRows, [&] { set->add_planes_to_count(planes.data(), count.data()); });
}

void count_ones(State& state, const Kernels* set) {
  const size_t code_bytes = state.range(0) / 8;
  const auto codes = noise<uint8_t>(kRows * code_bytes);
  uint32_t ones[kRows];
  measure(state, kRows, [&] { set->count_ones(codes.data(), kRows, code_bytes, ones); });
}

template <auto Kernel>
void panel(State& state, const Kernels* set) {
  const size_t dim = state.range(0);
  const auto rows = noise<float>(kRows * dim, 9), weights = noise<float>(dim * kPanelWidth, 9);
  Aligned<float> start(kPanelWidth), out(kRows * kPanelWidth);
  measure(state, kRows, [&] {
    (set->*Kernel)({rows.data(), dim, kRows, dim, weights.data(), kPanelWidth, start.data(),
                    out.data(), kPanelWidth});
  });
}

// This is the product that panel_dots replaces. Eigen takes its vector width from the build's
// baseline flags.
void eigen_product(State& state) {
  const Eigen::MatrixXf rows = Eigen::MatrixXf::Random(state.range(0), kRows);
  const Eigen::MatrixXf weights = Eigen::MatrixXf::Random(kPanelWidth, state.range(0));
  Eigen::MatrixXf out(kPanelWidth, kRows);
  measure(state, kRows, [&] { out.noalias() = weights * rows; });
}
BENCHMARK(eigen_product)->Arg(64)->Arg(256)->Arg(1024);

void subtract(State& state, const Kernels* set) {
  const size_t dim = state.range(0);
  auto rows = noise<float>(kRows * dim, 9), out = rows;
  measure(state, kRows, [&] { set->subtract(rows.data(), kRows, dim, rows.data(), out.data()); });
}

template <auto Kernel, int... Arguments>
void element_wise(State& state, const Kernels* set) {
  auto values = noise<float>(kRows * state.range(0), 9);
  measure(state, kRows, [&] { (set->*Kernel)(values.data(), values.size(), Arguments...); });
}

void all_within(State& state, const Kernels* set) {
  const auto rows = noise<float>(kRows * state.range(0), 9);
  measure(state, kRows, [&] { set->all_within(rows.data(), rows.size(), 10); });
}

void pack_signs(State& state, const Kernels* set) {
  const size_t n_bits = state.range(0);
  const auto values = noise<float>(kRows * n_bits, 2);
  std::vector<uint8_t> codes(kRows * n_bits / 8);
  measure(state, kRows,
          [&] { set->pack_signs(values.data(), n_bits, kRows, n_bits, codes.data()); });
}

void reverse_bits(State& state, const Kernels* set) {
  std::vector<uint8_t> bytes(kRows * state.range(0) / 8);
  measure(state, kRows, [&] { set->reverse_bits(bytes.data(), bytes.size()); });
}

template <Scalar Type>
void decode_row(State& state, const Kernels* set) {
  Aligned<float> raw(state.range(0)), values(raw.size());
  measure(state, 1,
          [&] { set->rows[size_t(Type)].decode({raw.data(), 1, 0}, raw.size(), values.data()); });
}

template <Scalar Type, auto Kernel, bool Each>
void reduce_rows(State& state, const Kernels* set) {
  constexpr size_t kChosen = 48;
  const size_t dim = state.range(0);
  Aligned<float> raw(kChosen * dim), query(dim), out(kChosen);
  std::vector<uint32_t> rows(kChosen);
  std::iota(rows.begin(), rows.end(), 0);
  const Reduction& reduction = set->rows[size_t(Type)].*Kernel;
  measure(state, Each ? kChosen : 1, [&] {
    if (Each)
      reduction.each({raw.data(), nullptr, nullptr, rows.data(), kChosen}, dim, query.data(),
                     out.data());
    else
      reduction.one({raw.data(), 1, 0}, dim, query.data());
  });
}

template <Scalar Type, auto Kernel>
void add_reduction(const std::string& name) {
  add(name, reduce_rows<Type, Kernel, false>);
  add("each_" + name, reduce_rows<Type, Kernel, true>);
}

template <Scalar Type>
void add_stored(const std::string& type) {
  add("decode_" + type, decode_row<Type>);
  add_reduction<Type, &RowKernels::l1_distance>("l1_distance_" + type);
  add_reduction<Type, &RowKernels::dot>("dot_" + type);
  add_reduction<Type, &RowKernels::squared_distance>("squared_distance_" + type);
}

const bool registered = [] {
  add("scan_tile", planes<false>);
  add("stream_planes", planes<true>);
  add("scan_blocks", byte_blocks);
  add("scan_tables", tables);
  add("extend_beam", beam_step);
  add("scan_code_list", code_list);
  add("score_centroid_planes", centroid_planes);
  add("transpose_squares", transpose_squares);
  add("add_planes_to_count", add_planes_to_count);
  add("count_ones", count_ones);
  add("panel_dots", panel<&Kernels::panel_dots>);
  add("panel_squared_distances", panel<&Kernels::panel_squared_distances>);
  add("panel_l1_distances", panel<&Kernels::panel_l1_distances>);
  add("subtract", subtract);
  add("decays", element_wise<&Kernels::decays, 1>);
  add("tanhs", element_wise<&Kernels::tanhs>);
  add("cosines", element_wise<&Kernels::cosines>);
  add("all_within", all_within);
  add("pack_signs", pack_signs);
  add("reverse_bits", reverse_bits);
  add_stored<Scalar::kFloat32>("float32");
  add_stored<Scalar::kFloat16>("float16");
  add_stored<Scalar::kUint8>("int8");
  return true;
}();

}  // namespace
