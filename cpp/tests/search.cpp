// The thread pool, the collector and whole searches, against sorting.

#include <algorithm>
#include <bit>
#include <numeric>

#include "bitkin/codes/plane_finder.h"
#include "bitkin/encode/short_panels.h"
#include "bitkin/search/selection.h"
#include "check.h"

using namespace bitkin;

namespace {

bool same(std::span<const Hit> a, std::span<const Hit> b) {
  return std::ranges::equal(
      a, b, [](const Hit& x, const Hit& y) { return x.id == y.id && x.distance == y.distance; });
}

}  // namespace

TEST(concurrent_jobs_run_every_task_once) {
  std::vector<std::thread> callers;
  std::vector<std::vector<int>> counts(3, std::vector<int>(50));
  for (auto& count : counts)
    callers.emplace_back([&count] {
      for (int round = 0; round < 200; ++round) Job().run(50, 4, [&](size_t i) { ++count[i]; });
    });
  for (auto& caller : callers) caller.join();
  for (const auto& count : counts) CHECK(std::ranges::count(count, 200) == 50);
}

TEST(a_failing_task_stops_its_job) {
  std::atomic<size_t> n_run{0};
  bool thrown = false;
  try {
    Job().run(1000000, 3, [&](size_t) {
      if (++n_run == 10) throw std::out_of_range("on purpose");
      if (n_run > 10) std::this_thread::sleep_for(std::chrono::microseconds(100));
    });
  } catch (const std::out_of_range&) {
    thrown = true;
  }
  CHECK(thrown && n_run < 1000000);
}

TEST(the_smallest_values_are_sorted_with_ties_by_tag) {
  for (size_t n : {0, 1, 64, 65, 700, 5000}) {
    for (size_t wanted : {size_t{1}, n / 3, n}) {
      for (int pattern = 0; pattern < 6; ++pattern) {
        TaggedValues found;
        std::vector<std::pair<float, uint32_t>> expected;
        for (size_t i = 0; i < n; ++i) {
          const float values[] = {float(random() % 5),     float(i),  -float(i), 7,
                                  float(random() % 99999), -kInfinity};
          expected.emplace_back(values[pattern], uint32_t(random()));
          found.push(expected.back().first, expected.back().second);
        }
        std::ranges::sort(expected);
        found.keep_smallest(wanted);
        CHECK(found.size() == std::min(n, wanted));
        for (size_t i = 0; i < found.size(); ++i)
          CHECK(std::pair(found.values()[i], found.tags()[i]) == expected[i]);
      }
    }
  }
}

TEST(collectors_keep_the_best_in_order) {
  for (size_t k : {1, 2, 24, 25, 100, 400, 3000, 9000}) {
    for (int pattern = 0; pattern < 5; ++pattern) {
      std::vector<Hit> hits;
      Collector collector({k});
      for (int i = 0; i < 5000; ++i) {
        const int distances[] = {int(random() % 50), i, -i, 7, int(random() % 99999)};
        hits.push_back({float(distances[pattern]), 0, int64_t(random())});
        collector.offer(hits.back());
      }
      std::sort(hits.begin(), hits.end());
      CHECK(same(collector.sorted(), std::span(hits).first(std::min(k, hits.size()))));
    }
  }
}

TEST(collectors_keep_ties_at_zero_when_asked) {
  for (size_t k : {3, 50}) {
    Collector collector({k, kInfinity, 1000});
    for (int i = 0; i < 900; ++i) collector.offer({float(i % 3), 0, i});
    CHECK(collector.best().size() == 300);
  }
}

TEST(plane_searches_equal_a_sort) {
  const size_t n_rows = 40000, n_bits = 64, stride = BitPlanes::stride_for(n_rows);
  std::vector<uint64_t> codes(n_rows), words(BitPlanes::planes_for(n_bits) * stride), mask(stride);
  for (uint64_t& code : codes) code = random() & random();
  std::fill_n(mask.begin(), n_rows / 64, ~uint64_t{0});
  std::vector<int64_t> ids(n_rows);
  std::iota(ids.begin(), ids.end(), -5);
  const auto* bytes = reinterpret_cast<const uint8_t*>(codes.data());
  Job job;
  build_planes(bytes, nullptr, n_rows, n_bits, words.data(), job);
  Segment segment;
  segment.n_rows = n_rows;
  segment.ids = ids.data();
  segment.planes = {words.data(), n_bits, stride};
  const Snapshot snapshot({Metric::kHamming, n_bits}, {{&segment, mask.data(), 0}}, n_rows);

  for (auto [n_queries, k] : {std::pair<size_t, size_t>{1, 10}, {1, 200}, {20, 5}, {40, 100}}) {
    std::vector<std::vector<Hit>> found(n_queries);
    run_search(
        {snapshot, PlaneFinder(snapshot, bytes), n_queries, {k}}, job,
        [&](size_t q, std::span<const Hit> hits) { found[q].assign(hits.begin(), hits.end()); });
    for (size_t q = 0; q < n_queries; ++q) {
      std::vector<Hit> hits;
      for (size_t row = 0; row < n_rows; ++row)
        hits.push_back({float(std::popcount(codes[q] ^ codes[row])), 0, ids[row]});
      std::partial_sort(hits.begin(), hits.begin() + k, hits.end());
      CHECK(same(found[q], std::span(hits).first(k)));
    }
  }
}

TEST(a_querys_wanted_hits_are_cut_exactly_with_ties_in_order_of_tag) {
  for (size_t n_values : {3, 1000}) {
    std::vector<float> values(300 + kReadPast);
    std::vector<uint32_t> tags(values.size());
    std::vector<std::pair<float, uint32_t>> expected, found;
    for (uint32_t i = 0; i < 300; ++i)
      expected.emplace_back(values[i] = float(random() % n_values), tags[i] = i);
    ListQuery query{.size = 300, .wanted = 70, .estimates = values.data(), .tags = tags.data()};
    keep_exactly_wanted(query);
    for (size_t i = 0; i < query.size; ++i) found.emplace_back(values[i], tags[i]);
    std::ranges::sort(expected);
    std::ranges::sort(found);
    expected.resize(70);
    CHECK(found == expected && query.limit == expected.back().first);
  }
}

TEST(panels_of_whole_steps_are_held_in_bytes) {
  RowMajorMatrix matrix(37, 70);
  for (float& value : matrix.reshaped()) value = 0.01f * (float(random() % 255) - 127);
  matrix.row(3).setConstant(-1.27f);
  const auto row = tests::random_values<float>(random, 37, -1, 1);
  for (bool is_whole : {true, false}) {
    matrix(5, 69) += is_whole ? 0 : 0.004f;
    const ShortPanels panels(matrix);
    ShortPanels::Scratch scratch;
    Eigen::RowVectorXf out(panels.stride());
    panels.dots({1, 37, row.data()}, out.data(), scratch);
    const Eigen::RowVectorXf expected =
        Eigen::Map<const Eigen::RowVectorXf>(row.data(), 37) * matrix;
    CHECK(panels.is_in_bytes() == is_whole);
    CHECK((out.head(70) - expected).cwiseAbs().maxCoeff() < 2e-3f);
  }
}
