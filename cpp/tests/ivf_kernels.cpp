// The kernels of IVF, multi-index tables and selection, against plain loops.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "bitkin/parallel/job.h"
#include "check.h"

using namespace bitkin;
using tests::random_values;

KERNEL_TEST(centroids_are_scored_by_exact_integer_products) {
  const size_t n_queries = 7, n_axes = 12, n_lists = 2 * kCentroidGroup;
  auto queries = random_values<uint8_t>(random, n_queries * n_axes, 0, 128);
  auto centroids = random_values<int8_t>(random, n_lists * n_axes, -127.9, 128);
  std::fill_n(queries.begin(), 4, 127);  // the largest sum of a pair must not saturate
  std::fill_n(centroids.begin(), 4, -127);
  const auto starts = random_values<int32_t>(random, n_lists, -99, 99);
  const std::vector<float> query_scales(n_queries, 2), scales(n_lists, 0.25f), biases(n_lists, 3);
  std::vector<float> out(n_queries * n_lists);
  set.byte_dots({queries.data(), query_scales.data(), n_queries, n_axes, centroids.data(),
                 starts.data(), scales.data(), biases.data(), n_lists, out.data()});
  for (size_t i = 0; i < out.size(); ++i) {
    const size_t q = i / n_lists, list = i % n_lists;
    int sum = starts[list];
    for (size_t axis = 0; axis < n_axes; ++axis)
      sum += queries[q * n_axes + axis] *
             centroids[list / kCentroidGroup * kCentroidGroup * n_axes +
                       axis / 4 * 4 * kCentroidGroup + list % kCentroidGroup * 4 + axis % 4];
    CHECK(out[i] == 3 + 0.5f * float(sum));
  }
}

KERNEL_TEST(short_products_are_exact) {
  const size_t n_rows = 7, dim = 6;
  const auto rows = random_values<int16_t>(random, n_rows * dim, -1500, 1500);
  const auto columns = random_values<int16_t>(random, kCentroidGroup * dim, -1500, 1500);
  const std::vector<int32_t> starts(kCentroidGroup);
  const std::vector<float> ones(kCentroidGroup, 1), zeros(kCentroidGroup);
  std::vector<float> out(n_rows * kCentroidGroup);
  set.short_dots({rows.data(), ones.data(), n_rows, 2 * dim, columns.data(), starts.data(),
                  ones.data(), zeros.data(), kCentroidGroup, out.data()});
  for (size_t i = 0; i < out.size(); ++i) {
    int sum = 0;
    for (size_t d = 0; d < dim; ++d)
      sum += rows[i / kCentroidGroup * dim + d] *
             columns[d / 2 * 2 * kCentroidGroup + i % kCentroidGroup * 2 + d % 2];
    CHECK(out[i] == float(sum));
  }
  const auto bytes = random_values<int8_t>(random, columns.size(), -127, 127);
  const std::vector<int16_t> widened(bytes.begin(), bytes.end());
  std::vector<float> from_bytes(out.size());
  set.short_dots({rows.data(), ones.data(), n_rows, 2 * dim, widened.data(), starts.data(),
                  ones.data(), zeros.data(), kCentroidGroup, out.data()});
  set.short_byte_dots({rows.data(), ones.data(), n_rows, 2 * dim, bytes.data(), starts.data(),
                       ones.data(), zeros.data(), kCentroidGroup, from_bytes.data()});
  CHECK(from_bytes == out);
}

KERNEL_TEST(a_residual_is_quantized_to_the_steps_that_hold_it) {
  for (size_t n : {1, 16, 21}) {
    const auto point = random_values<float>(random, n, -3, 3),
               centroid = random_values<float>(random, n, -1, 1);
    std::vector<float> ones(32), halves(32), decoded(32);
    std::vector<int32_t> numbers(32);
    double whole = 0, coded = 0, along = 0;
    for (size_t i = 0; i < n; ++i) {
      ones[i] = i % 3 != 2;
      halves[i] = 2 * ones[i];
      whole += (point[i] - centroid[i]) * (point[i] - centroid[i]);
      coded += (point[i] - centroid[i]) * (point[i] - centroid[i]) * ones[i];
    }
    const ResidualSums sums =
        set.quantize_residual({point.data(), centroid.data(), n, ones.data(), ones.data(),
                               halves.data(), ones.data(), 5, numbers.data(), decoded.data()});
    for (size_t i = 0; i < n; ++i) {
      const double level = (point[i] - centroid[i]) / std::sqrt(coded / 5) + 2;
      CHECK(numbers[i] == (ones[i] ? int(std::clamp(level, 0.0, 3.0)) : 0));
      CHECK(decoded[i] == ones[i] * (float(numbers[i]) - 1.5f));
      along += (point[i] - centroid[i]) * decoded[i];
    }
    CHECK(std::abs(sums.whole_square - whole) + std::abs(sums.coded_square - coded) +
              std::abs(sums.along_decoded - along) <
          1e-3);
  }
}

KERNEL_TEST(lookup_tables_hold_the_sums_of_their_terms) {
  const auto terms = random_values<float>(random, 32, -30, 30);
  uint8_t tables[128];
  set.fill_lookup_tables(terms.data(), 32, tables);
  for (size_t i = 0; i < 128; ++i) {
    double sum = 0;
    for (size_t bit = 0; bit < 4; ++bit)
      sum += std::max(0.0f, (i >> bit & 1 ? 1 : -1) * terms[i / 16 * 4 + bit]);
    CHECK(std::abs(tables[i] - sum) <= 0.501);
  }
}

KERNEL_TEST(inverted_list_scans_keep_the_eligible_slots_within_the_limit) {
  for (size_t n_slots : {4, 60, 64, 68, 200}) {
    for (size_t n_queries : {1, 2, 3, 9}) {
      const size_t code_bytes = 12, padded = n_slots + 64;
      const auto codes = random_values<uint8_t>(random, n_slots * code_bytes + 64, 0, 256);
      const auto tables = random_values<uint8_t>(random, n_queries * code_bytes * 32, 0, 32);
      const auto rows = random_values<uint32_t>(random, padded, 0, 64);
      const auto whole = random_values<int>(random, padded, 1, 4);
      const std::vector<float> factors(whole.begin(), whole.end()),
          constants(whole.rbegin(), whole.rend());
      const uint64_t eligible = n_queries == 2 ? ~uint64_t{0} : random();
      std::vector<float> estimates(n_queries * padded);
      std::vector<uint32_t> slots(estimates.size());
      std::vector<ListQuery> queries;
      std::vector<ListProbe> probes;
      for (uint32_t q = 0; q < n_queries; ++q) {
        queries.push_back({&tables[q * code_bytes * 32], -1, 372, float(q % 2), 20, 0,
                           uint32_t(padded), 0, &estimates[q * padded], &slots[q * padded]});
        probes.push_back({q, float(q), 500 * q});
      }
      set.scan_list({codes.data(), constants.data(), factors.data(), factors.data(), rows.data(),
                     n_slots, code_bytes, 1000, n_queries == 2 ? nullptr : &eligible, 0, n_slots,
                     nullptr, probes.data() + n_queries, queries.data(), nullptr},
                    probes.data(), n_queries);
      for (size_t q = 0; q < n_queries; ++q) {
        std::vector<std::pair<uint32_t, float>> expected, found;
        for (size_t slot = 0; slot < n_slots; ++slot) {
          int sum = 0;
          for (size_t byte = 0; byte < code_bytes; ++byte) {
            const uint8_t code =
                codes[byte * n_slots + 4 * (slot % (n_slots / 4)) + slot / (n_slots / 4)];
            sum += queries[q].lookup_tables[byte * 32 + code % 16] +
                   queries[q].lookup_tables[byte * 32 + 16 + code / 16];
          }
          const float estimate =
              float(q) + constants[slot] + factors[slot] * (float(372 - sum) - float(q % 2));
          if (estimate <= 20 && eligible >> rows[slot] & 1)
            expected.emplace_back(1000 + 500 * q + slot, estimate);
        }
        for (size_t i = 0; i < queries[q].size; ++i)
          found.emplace_back(queries[q].tags[i], queries[q].estimates[i]);
        std::ranges::sort(found);
        CHECK(found == expected);
      }
    }
  }
}

KERNEL_TEST(selection_by_a_limit) {
  for (size_t n = 0; n < 70; ++n) {
    auto values = random_values<float>(random, n + 16, 0, 1);
    std::vector<uint32_t> expected, tags(n + 16);
    for (uint32_t i = 0; i < n; ++i)
      if (values[i] <= 0.4f) expected.push_back(i);
    CHECK(set.count_at_or_below(values.data(), n, 0.4f) == expected.size());
    const auto before = values;
    CHECK(set.find_at_or_below(values.data(), n, 0.4f, tags.data()) == expected.size());
    CHECK(std::equal(expected.begin(), expected.end(), tags.begin()));
    std::iota(tags.begin(), tags.end(), 0);
    tags.resize(
        set.keep_at_or_below(values.data(), tags.data(), n, 0.4f, values.data(), tags.data()));
    CHECK(tags == expected);
    for (size_t i = 0; i < tags.size(); ++i) CHECK(values[i] == before[tags[i]]);
  }
  const auto values = random_values<float>(random, 3 * kCentroidGroup, -1, 1);
  float minima[kCentroidGroup];
  set.lane_minima(values.data(), values.size(), minima);
  for (size_t i = 0; i < kCentroidGroup; ++i)
    CHECK(minima[i] ==
          std::min({values[i], values[i + kCentroidGroup], values[i + 2 * kCentroidGroup]}));
}

KERNEL_TEST(sorting_and_partitioning_keep_tags_and_leave_what_follows) {
  for (size_t n = 1; n <= kMaxFewValues; ++n) {
    const auto given = random_values<float>(random, n + 16, 0, 1);
    std::vector<float> values = given, sorted(given.begin(), given.begin() + n);
    std::vector<uint32_t> tags(n + 16), scratch(2 * n + 32);
    std::iota(tags.begin(), tags.end(), 0);
    const size_t n_low = set.partition(values.data(), tags.data(), n, 0.4f, scratch.data());
    for (size_t i = 0; i < n; ++i) CHECK((values[i] <= 0.4f) == (i < n_low));
    std::ranges::sort(sorted);
    if (n == 16) CHECK(set.nth_of_sixteen(given.data(), 5) == sorted[5]);
    CHECK(set.sort_few(values.data(), tags.data(), n));
    for (size_t i = 0; i < n + 16; ++i)
      CHECK(values[i] == given[tags[i]] && values[i] == (i < n ? sorted[i] : given[i]));
    values[n - 1] = values[0];
    const auto tied = values;
    CHECK(set.sort_few(values.data(), tags.data(), n) == (n == 1) && values == tied);
  }
}

KERNEL_TEST(sketches_pass_within_their_limit_and_resume_when_full) {
  const size_t n = 5000;
  const auto sketches = random_values<uint32_t>(random, n + kSketchPadding, 0, 0x1p32);
  const auto rows = random_values<uint32_t>(random, n, 0, 1e6);
  std::vector<SketchRange> ranges;
  std::vector<uint32_t> expected, found;
  for (uint32_t first = 0, size = 1; first + size <= n; first += size, size = 2 * size + 1) {
    ranges.push_back({&sketches[first], &rows[first], size, uint32_t(random()), 17});
    for (size_t i = first; i < first + size; ++i)
      if (std::popcount(sketches[i] ^ ranges.back().sketch) <= 17) expected.push_back(rows[i]);
  }
  for (size_t done = 0, n_found; done < ranges.size();) {
    uint32_t out[kSketchRoom];
    done += set.filter_sketches(&ranges[done], ranges.size() - done, out, n_found);
    found.insert(found.end(), out, out + n_found);
  }
  CHECK(found == expected);
}

KERNEL_TEST(hamming_distances_to_chosen_rows) {
  for (size_t code_bytes : {1, 8, 21, 64}) {
    const auto codes = random_values<uint8_t>(random, 4 * code_bytes, 0, 256);
    const uint32_t rows[] = {3, 0, 2};
    uint32_t out[3];
    set.hamming_rows(codes.data(), codes.data(), code_bytes, rows, 3, out);
    for (size_t i = 0; i < 3; ++i) {
      for (size_t byte = 0; byte < code_bytes; ++byte)
        out[i] -= std::popcount(uint8_t(codes[byte] ^ codes[rows[i] * code_bytes + byte]));
      CHECK(out[i] == 0);
    }
  }
}
