// The kernels of additive codes, against plain loops.

#include <algorithm>
#include <cmath>

#include "check.h"

using namespace bitkin;
using tests::random_values;

KERNEL_TEST(table_scans_report_the_rows_within_each_limit) {
  for (size_t trial = 0; trial < 30; ++trial) {
    const size_t n_bytes = 1 + random() % 32, n_rows = 1 + random() % 700,
                 n_queries = 1 + trial % 7;
    const auto codes = random_values<uint8_t>(random, n_rows * n_bytes + kBlockRows, 0, 256);
    const auto tables = random_values<uint8_t>(random, n_queries * n_bytes * kCodewords, 0,
                                               2 + 480 / (1 + n_bytes));
    std::vector<BlockQuery> queries;
    for (size_t q = 0; q < n_queries; ++q)
      queries.push_back(
          {&tables[q * n_bytes * kCodewords], uint16_t(trial % 10 ? 150 + random() % 105 : 255)});
    std::vector<BlockReport> reports(n_queries * (n_rows / kMinReportRows + 1) + 1);
    const BlockReport* end = set.scan_tables({codes.data(), n_rows, n_bytes, codes.data()},
                                             queries.data(), n_queries, reports.data());
    std::vector<bool> passed(n_queries * 1024);
    for (const BlockReport* report = reports.data(); report != end; ++report)
      for (size_t i = 0; i < 64; ++i)
        if (report->passed >> i & 1) passed[report->query * 1024 + report->first_row + i] = true;
    for (size_t q = 0; q < n_queries; ++q) {
      for (size_t row = 0; row < n_rows; ++row) {
        const size_t block = row / kBlockRows * kBlockRows,
                     stride = std::min(kBlockRows, n_rows - block);
        unsigned sum = 0;
        for (size_t j = 0; j < n_bytes; ++j)
          sum += queries[q].lookup_tables[j * kCodewords +
                                          codes[block * n_bytes + j * stride + row - block]];
        CHECK(passed[q * 1024 + row] == (std::min(sum, 255u) <= queries[q].limit));
      }
    }
  }
}

KERNEL_TEST(tables_start_from_zero_and_are_rounded_down) {
  const auto given = random_values<float>(random, 3 * kCodewords, -40, 40);
  auto costs = given;
  costs[5] = NAN;
  costs[6] = -INFINITY;
  std::vector<uint8_t> rounded(costs.size());
  set.lower_tables(costs.data(), 3);
  set.round_tables(costs.data(), 3, 4.5f, rounded.data());
  CHECK(costs[5] == kMaxTableCost && costs[6] == kMaxTableCost);
  for (size_t i = 0; i < costs.size(); ++i) {
    const float* table = &given[i / kCodewords * kCodewords];
    CHECK(i < kCodewords || costs[i] == given[i] - *std::min_element(table, table + kCodewords));
    CHECK(rounded[i] == std::min(255.0f, std::floor(costs[i] * 4.5f)));
  }
}

KERNEL_TEST(a_beam_step_adds_the_error_and_the_penalty) {
  const auto values = random_values<float>(random, 6 * kCodewords, -2, 2);
  const float* rows[6];
  for (size_t j = 0; j < 6; ++j) rows[j] = &values[j * kCodewords];
  for (size_t n_earlier = 0; n_earlier <= 4; ++n_earlier) {
    float out[kCodewords];
    set.extend_beam({rows, n_earlier, rows[4], rows[5], 3, 0.5f, 0.25f}, out);
    for (size_t c = 0; c < kCodewords; ++c) {
      float cross = 0;
      for (size_t j = 0; j < n_earlier; ++j) cross += rows[j][c];
      const float excess = 0.5f + cross - rows[5][c];
      CHECK(std::abs(out[c] - (3 + rows[4][c] + cross + 0.25f * excess * excess)) < 1e-4f);
    }
  }
}
