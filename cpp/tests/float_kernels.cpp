// The kernels over floats, against plain loops in double.

#include <cmath>

#include "check.h"

using namespace bitkin;
using tests::random_values;

namespace {

bool close(double a, double b) { return std::abs(a - b) <= 1e-4 * (1 + std::abs(b)); }

double half_value(uint16_t half) {
  const int exponent = half >> 10 & 31;
  const double magnitude =
      exponent ? std::ldexp(1024 + (half & 1023), exponent - 25) : std::ldexp(half & 1023, -24);
  return half >> 15 ? -magnitude : magnitude;
}

void check_row(const RowKernels& kernel, StoredRow row, const std::vector<double>& values,
               tests::Random& random) {
  const size_t dim = values.size();
  const auto query = random_values<float>(random, dim, -1, 1);
  std::vector<float> decoded(dim);
  kernel.decode(row, dim, decoded.data());
  double dot = 0, squared = 0, absolute = 0;
  for (size_t d = 0; d < dim; ++d) {
    CHECK(std::abs(decoded[d] - values[d]) <= 1e-6 * (std::abs(values[d]) + std::abs(row.offset)));
    dot += values[d] * query[d];
    absolute += std::abs(values[d] - query[d]);
    squared += std::pow(values[d] - query[d], 2);
  }
  const auto check = [&](const Reduction& reduction, double expected) {
    const float single = reduction.one(row, dim, query.data());
    const uint32_t twice[2] = {};
    float each[2];
    reduction.each({row.raw, &row.scale, &row.offset, twice, 2}, dim, query.data(), each);
    CHECK(close(single, expected) && each[0] == single && each[1] == single);
    const RowAddress address{row.raw, &row.scale, &row.offset},
        with_lead[3] = {address, address, address};
    reduction.scattered(with_lead, 2, 1, dim, query.data(), each);
    CHECK(each[0] == single && each[1] == single);
  };
  check(kernel.dot, dot);
  check(kernel.squared_distance, squared);
  check(kernel.l1_distance, absolute);
}

}  // namespace

KERNEL_TEST(panel_products) {
  for (size_t width = kPanelUnit; width <= kPanelWidth; width += kPanelUnit) {
    for (size_t dim : {1, 7, 50}) {
      const size_t n_rows = 13;
      const auto rows = random_values<float>(random, n_rows * dim, -1, 1);
      const auto panel = random_values<float>(random, dim * width, -1, 1);
      const auto start = random_values<float>(random, width, -1, 1);
      std::vector<float> dots(n_rows * width), squared(dots.size()), absolute(dots.size()),
          single(width);
      set.panel_dots(
          {rows.data(), dim, n_rows, dim, panel.data(), width, start.data(), dots.data(), width});
      set.panel_dots(
          {rows.data(), dim, 1, dim, panel.data(), width, start.data(), single.data(), width});
      set.panel_squared_distances({rows.data(), dim, n_rows, dim, panel.data(), width, start.data(),
                                   squared.data(), width});
      set.panel_l1_distances({rows.data(), dim, n_rows, dim, panel.data(), width, start.data(),
                              absolute.data(), width});
      CHECK(std::equal(single.begin(), single.end(), dots.begin()));
      for (size_t i = 0; i < dots.size(); ++i) {
        double dot = start[i % width], square = dot, gaps = dot;
        for (size_t d = 0; d < dim; ++d) {
          const double a = rows[i / width * dim + d], b = panel[d * width + i % width];
          dot += a * b;
          gaps += std::abs(a - b);
          square += (a - b) * (a - b);
        }
        CHECK(close(dots[i], dot) && close(squared[i], square) && close(absolute[i], gaps));
      }
    }
  }
}

KERNEL_TEST(stored_rows_of_every_type_and_length) {
  for (size_t dim = 1; dim < 70; ++dim) {
    const auto floats = random_values<float>(random, dim, -1, 1);
    const auto bytes = random_values<uint8_t>(random, dim, 0, 256);
    auto halves = random_values<uint16_t>(random, dim, 0, 0x4400);
    for (uint16_t& half : halves) half |= random() & 0x8000;
    std::vector<double> from_floats, from_halves, from_bytes;
    for (size_t d = 0; d < dim; ++d) {
      from_floats.push_back(floats[d] * 0.5);
      from_halves.push_back(half_value(halves[d]) * 0.5);
      from_bytes.push_back(bytes[d] / 64.0 - 2);
    }
    check_row(set.rows[size_t(Scalar::kFloat32)], {floats.data(), 0.5f, 0}, from_floats, random);
    check_row(set.rows[size_t(Scalar::kFloat16)], {halves.data(), 0.5f, 0}, from_halves, random);
    check_row(set.rows[size_t(Scalar::kUint8)], {bytes.data(), 1 / 64.0f, -2}, from_bytes, random);
  }
}

KERNEL_TEST(centring_and_range_checks) {
  for (size_t dim = 1; dim < 40; ++dim) {
    auto rows = random_values<float>(random, 2 * dim, -1, 1);
    const auto centre = random_values<float>(random, dim, -1, 1);
    std::vector<float> out(rows.size());
    set.subtract(rows.data(), 2, dim, centre.data(), out.data());
    for (size_t i = 0; i < rows.size(); ++i) CHECK(out[i] == rows[i] - centre[i % dim]);
    CHECK(set.all_within(rows.data(), rows.size(), 1));
    for (float bad : {NAN, -NAN, -INFINITY, 1.001f}) {
      auto spoiled = rows;
      spoiled[random() % rows.size()] = bad;
      CHECK(!set.all_within(spoiled.data(), rows.size(), 1));
    }
  }
}

KERNEL_TEST(element_wise_functions) {
  for (double magnitude : {1e-20, 1e-3, 0.3, 3.0, 100.0, double(kMaxAngle), 1e30}) {
    auto x = random_values<float>(random, 100 * kPanelUnit, -magnitude, magnitude);
    x[0] = 0;
    auto decays = x, tanhs = x, cosines = x;
    set.decays(decays.data(), x.size(), 0.5f);
    set.tanhs(tanhs.data(), x.size());
    set.cosines(cosines.data(), x.size());
    CHECK(decays[0] == 1 && tanhs[0] == 0 && cosines[0] == 1);
    for (size_t i = 1; i < x.size(); ++i) {
      const double decay = std::exp(std::fmin(0, std::fmax(kMinExponent, -0.5 * x[i])));
      CHECK(std::abs(decays[i] / decay - 1) < 3e-7);
      CHECK(std::abs(tanhs[i] / std::tanh(double(x[i])) - 1) < 5e-7);
      CHECK(magnitude > kMaxAngle || std::abs(cosines[i] - std::cos(double(x[i]))) < 5e-7);
    }
  }
}
