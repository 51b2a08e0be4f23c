// The kernels over codes, against bit-by-bit loops. Buffers have exact sizes, for the sanitizers.

#include <algorithm>
#include <bit>
#include <cstring>

#include "bitkin/storage/bit_planes.h"
#include "check.h"

using namespace bitkin;
using tests::random_values;

namespace {

bool bit_of(const uint8_t* code, size_t bit) { return code[bit / 8] >> (7 - bit % 8) & 1; }

std::vector<uint8_t> random_codes(tests::Random& random, size_t n_rows, size_t n_bits) {
  const size_t code_bytes = ceil_div(n_bits, 8);
  auto codes = random_values<uint8_t>(random, n_rows * code_bytes, 0, 256);
  for (size_t row = 1; row <= n_rows; ++row) codes[row * code_bytes - 1] &= 0xff << -n_bits % 8;
  return codes;
}

struct Reported {
  size_t n_levels;
  std::vector<int64_t> scores;  // -1 for a row that did not pass

  static void report(void* context, size_t, size_t tile, TileScores& found) {
    auto& self = *static_cast<Reported*>(context);
    for (size_t row = 0; row < kTileRows; ++row) {
      if (!(found.passed[row / 64] >> row % 64 & 1)) continue;
      int64_t& score = self.scores[tile * kTileRows + row] = 0;
      for (size_t level = 0; level < self.n_levels; ++level)
        score |= int64_t(found.levels[level][row / 64] >> row % 64 & 1) << level;
    }
  }
};

}  // namespace

KERNEL_TEST(squares_are_transposed) {
  std::vector<uint64_t> before(64 * kTileWords);
  for (uint64_t& word : before) word = random();
  std::vector<uint64_t> after = before;
  set.transpose_squares(after.data());
  for (size_t at = 0; at < before.size(); ++at)
    for (size_t bit = 0; bit < 64; ++bit)
      CHECK((before[at] >> bit & 1) ==
            (after[bit * kTileWords + at % kTileWords] >> at / kTileWords & 1));
}

KERNEL_TEST(planes_add_to_a_count) {
  std::vector<uint64_t> planes(64 * kTileWords), before(kMaxLevels * kTileWords);
  for (uint64_t& word : planes) word = random();
  for (uint64_t& word : before) word = random();
  std::vector<uint64_t> after = before;
  set.add_planes_to_count(planes.data(), after.data());
  for (size_t row = 0; row < kTileRows; ++row) {
    const auto total = [&](const std::vector<uint64_t>& words, size_t shift) {
      size_t sum = 0;
      for (size_t plane = 0; plane < words.size() / kTileWords; ++plane)
        sum += (words[plane * kTileWords + row / 64] >> row % 64 & 1) << plane * shift;
      return sum;
    };
    CHECK(total(after, 1) == (total(before, 1) + total(planes, 0)) % (1 << kMaxLevels));
  }
}

KERNEL_TEST(plane_scans_report_the_rows_past_the_limit) {
  for (size_t n_bits : {1, 13, 64, 166, 881, 2048, 6000}) {
    const size_t n_rows = 2 * kTileRows, code_bytes = ceil_div(n_bits, 8);
    const size_t n_planes = BitPlanes::planes_for(n_bits), stride = BitPlanes::stride_for(n_rows);
    const auto codes = random_codes(random, n_rows, n_bits);
    std::vector<uint64_t> words(n_planes * stride), eligible(stride);
    Job job(1);
    build_planes(codes.data(), nullptr, n_rows, n_bits, words.data(), job);
    for (uint64_t& word : eligible) word = random() | random();

    std::vector<uint32_t> planes;
    for (size_t bit = 0; bit < n_bits && planes.size() < n_bits / 2; ++bit)
      if (random() % 2) planes.push_back(bit * kTileWords);
    std::vector<int64_t> scores(n_rows, n_bits);
    for (size_t row = 0; row < n_rows; ++row) {
      const uint8_t* code = &codes[row * code_bytes];
      for (size_t byte = 0; byte < code_bytes; ++byte) scores[row] -= std::popcount(code[byte]);
      for (uint32_t plane : planes) scores[row] += 2 * bit_of(code, plane / kTileWords);
    }
    planes.resize(round_up(planes.size(), kPlaneGroup), n_planes * kTileWords);

    for (uint32_t invert : {0u, ~0u}) {
      const int64_t limit = scores[0];
      PlaneQuery query{planes.data(), uint32_t(planes.size()), invert, {}};
      for (size_t level = 0; level < kMaxLevels; ++level)
        query.limit_zeros[level] = limit >> level & 1 ? 0 : ~0u;
      std::vector<int64_t> expected = scores;
      for (size_t row = 0; row < n_rows; ++row)
        if ((scores[row] > limit) == bool(invert) || !(eligible[row / 64] >> row % 64 & 1))
          expected[row] = -1;

      Reported found{score_levels(n_bits), std::vector<int64_t>(n_rows, -1)};
      PlaneScan scan{words.data(),   stride,          n_bits,           n_planes,
                     found.n_levels, eligible.data(), Reported::report, &found};
      set.stream_planes(scan, query, 2);
      CHECK(found.scores == expected);

      std::vector<uint64_t> tile((n_planes + 1) * kTileWords);
      for (size_t plane = 0; plane < n_planes; ++plane)
        std::copy_n(&words[plane * stride], kTileWords, &tile[plane * kTileWords]);
      scan.words = tile.data();
      scan.stride = kTileWords;
      found.scores.assign(kTileRows, -1);
      set.scan_tile(scan, &query, 1);
      CHECK(std::equal(found.scores.begin(), found.scores.end(), expected.begin()));
    }
  }
}

TEST(planes_give_back_their_codes) {
  for (size_t n_bits : {1, 63, 64, 65, 486}) {
    for (size_t n_rows : {1, 511, 513, 33000}) {
      const auto codes = random_codes(random, n_rows, n_bits);
      const size_t stride = BitPlanes::stride_for(n_rows);
      std::vector<uint64_t> words(BitPlanes::planes_for(n_bits) * stride);
      std::vector<uint32_t> order(n_rows);
      std::vector<uint8_t> read(codes.size());
      const BitPlanes planes{words.data(), n_bits, stride};
      Job job;
      order_by_ones(codes.data(), n_rows, n_bits, order.data());
      build_planes(codes.data(), order.data(), n_rows, n_bits, words.data(), job);
      read_planes(planes, order.data(), n_rows, read.data(), job);
      CHECK(read == codes);
      for (size_t slot = 1; slot < n_rows; ++slot)
        CHECK(planes.ones_at(slot - 1) <= planes.ones_at(slot));
    }
  }
}

KERNEL_TEST(block_scans_report_the_rows_within_the_limit) {
  for (size_t code_bytes : {1, 5, 16, 17, 40}) {
    const size_t n_blocks = 5, n_rows = n_blocks * kBlockRows, n_queries = 6;
    const size_t group = code_bytes <= kShortCodeBytes ? code_bytes : kBytesPerSum;
    const auto blocks = random_values<uint8_t>(random, n_rows * code_bytes, 0, 256);
    const auto tables = random_values<uint8_t>(random, n_queries * code_bytes * 32, 0,
                                               std::min(128.0, 230.0 / group));
    std::vector<BlockQuery> queries;
    std::vector<bool> expected, found(n_queries * n_rows);
    for (size_t q = 0; q < n_queries; ++q) {
      queries.push_back({&tables[q * code_bytes * 32], 0});
      for (size_t row = 0; row < n_rows; ++row) {
        size_t total = 0;
        for (size_t first = 0; first < code_bytes; first += group) {
          size_t sum = 0;
          for (size_t byte = first; byte < std::min(code_bytes, first + group); ++byte) {
            const uint8_t code = blocks[(row / 64 * code_bytes + byte) * 64 + row % 64];
            sum += queries[q].lookup_tables[byte * 32 + code % 16] +
                   queries[q].lookup_tables[byte * 32 + 16 + code / 16];
          }
          total += std::min<size_t>(sum, 255);
        }
        if (row == 0) queries[q].limit = uint16_t(total);
        expected.push_back(total <= queries[q].limit);
      }
    }
    std::vector<BlockReport> reports(n_queries * n_rows / kMinReportRows + 1);
    const BlockReport* end = set.scan_blocks({blocks.data(), n_blocks, code_bytes}, queries.data(),
                                             n_queries, reports.data());
    for (const BlockReport* report = reports.data(); report != end; ++report)
      for (uint64_t rows = report->passed; rows; rows &= rows - 1)
        found[report->query * n_rows + report->first_row + std::countr_zero(rows)] = true;
    CHECK(found == expected);
  }
}

KERNEL_TEST(ones_are_counted) {
  for (size_t code_bytes = 1; code_bytes < 140; code_bytes += 3) {
    const auto codes = random_codes(random, 3, code_bytes * 8);
    uint32_t ones[3];
    set.count_ones(codes.data(), 3, code_bytes, ones);
    for (size_t bit = 0; bit < codes.size() * 8; ++bit)
      ones[bit / 8 / code_bytes] -= bit_of(codes.data(), bit);
    CHECK(ones[0] == 0 && ones[1] == 0 && ones[2] == 0);
  }
}

KERNEL_TEST(signs_pack_first_bit_highest) {
  for (size_t n_bits = 1; n_bits < 100; ++n_bits) {
    const size_t stride = round_up(n_bits, kPanelUnit), code_bytes = ceil_div(n_bits, 8);
    auto values = random_values<float>(random, 2 * stride, -1, 1);
    values[0] = 0;
    std::vector<uint8_t> codes(2 * code_bytes);
    set.pack_signs(values.data(), stride, 2, n_bits, codes.data());
    for (size_t row = 0; row < 2; ++row)
      for (size_t bit = 0; bit < code_bytes * 8; ++bit)
        CHECK(bit_of(&codes[row * code_bytes], bit) ==
              (bit < n_bits && values[row * stride + bit] > 0));
  }
}

KERNEL_TEST(bits_reverse_within_each_byte) {
  for (size_t n : {0, 1, 63, 64, 200}) {
    std::vector<uint8_t> bytes(n);
    for (uint8_t& byte : bytes) byte = uint8_t(random());
    auto reversed = bytes;
    set.reverse_bits(reversed.data(), n);
    for (size_t bit = 0; bit < 8 * n; ++bit)
      CHECK(bit_of(reversed.data(), bit) == bit_of(bytes.data(), bit ^ 7));
  }
}
