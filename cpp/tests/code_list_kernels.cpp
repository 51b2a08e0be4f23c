// The kernels of inverted lists of codes, against byte-by-byte loops.

#include <bit>

#include "check.h"

using namespace bitkin;
using tests::random_values;

namespace {

constexpr size_t kQueries = 7;

// Codes, or lookup tables whose 8-bit sums cannot saturate.
struct Queries {
  Queries(tests::Random& random, size_t code_bytes, bool by_code)
      : code_bytes(code_bytes),
        by_code(by_code),
        bytes(random_values<uint8_t>(random, kQueries * code_bytes * 32, 0, by_code ? 256 : 16)) {
    for (size_t q = 0; q < kQueries; ++q)
      each[q] = {&bytes[q * code_bytes * 32], uint16_t(code_bytes * (by_code ? 4 : 15))};
  }

  unsigned sum(size_t q, const uint8_t* code, size_t stride) const {
    const uint8_t* own = each[q].lookup_tables;
    unsigned total = 0;
    for (size_t j = 0; j < code_bytes; ++j, code += stride)
      total += by_code ? std::popcount(unsigned(*code ^ own[j]))
                       : own[32 * j + *code % 16] + own[32 * j + 16 + *code / 16];
    return total;
  }

  size_t code_bytes;
  bool by_code;
  std::vector<uint8_t> bytes;
  BlockQuery each[kQueries];
};

}  // namespace

KERNEL_TEST(code_lists_report_the_rows_within_each_limit) {
  for (size_t trial = 0; trial < 40; ++trial) {
    const size_t code_bytes = 1 + random() % 70, n_rows = 1 + random() % 200;
    const size_t n_queries = 1 + trial % kQueries;
    const Queries queries(random, code_bytes, trial % 2);
    const auto codes = random_values<uint8_t>(random, n_rows * code_bytes + kBlockRows, 0, 256);
    std::vector<CodeListReport> reports(n_queries * ((n_rows + 63) / 64) + 1);
    const CodeListReport* end =
        set.scan_code_list({codes.data(), n_rows, code_bytes, queries.by_code, codes.data(), 0},
                           queries.each, n_queries, reports.data());
    std::vector<int> found(n_queries * n_rows, -1);
    for (const CodeListReport* report = reports.data(); report != end; ++report)
      for (size_t lane = 0; lane < kBlockRows; ++lane)
        if (report->rows.passed >> lane & 1)
          found.at((report->rows.first_row + lane) * n_queries + report->rows.query) =
              report->sums[lane % 2][lane / 2];
    for (size_t at = 0; at < found.size(); ++at) {
      const size_t q = at % n_queries, lane = at / n_queries % 64, block = at / n_queries - lane;
      const unsigned sum =
          queries.sum(q, &codes[block * code_bytes + lane], std::min(kBlockRows, n_rows - block));
      CHECK(found[at] == (sum <= queries.each[q].limit ? int(sum) : -1));
    }
  }
}

KERNEL_TEST(centroid_planes_are_scored) {
  for (size_t trial = 0; trial < 14; ++trial) {
    const size_t code_bytes = 1 + random() % 70, n = 128, n_queries = 1 + trial % kQueries;
    const Queries queries(random, code_bytes, trial % 2);
    const auto planes = random_values<uint8_t>(random, 2 * n * code_bytes, 0, 256);
    std::vector<float> starts(n_queries), scales(n), biases(n), out(n_queries * n);
    for (auto* values : {&starts, &scales, &biases})
      for (float& value : *values) value = float(random() % 50);  // so that every sum is exact
    set.score_centroid_planes({planes.data(), n, code_bytes, queries.by_code, queries.each,
                               n_queries, 0.5f, starts.data(), scales.data(), biases.data(),
                               out.data()});
    for (size_t at = 0; at < out.size(); ++at) {
      const size_t q = at / n, c = at % n, lane = c % 64;
      const uint8_t* high = &planes[2 * (c - lane) * code_bytes + lane % 16 * 4 + lane / 16];
      const unsigned total =
          2 * queries.sum(q, high, 64) + queries.sum(q, high + 64 * code_bytes, 64);
      CHECK(out[at] == biases[c] + scales[c] * (starts[q] + 0.5f * float(total)));
    }
  }
}
