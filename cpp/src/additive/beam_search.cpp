#include "bitkin/additive/beam_search.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "bitkin/parallel/job.h"
#include "bitkin/search/selection.h"

namespace bitkin {
namespace {

constexpr float kMaxError = 1e18f;  // a row far beyond the training set's may overflow

constexpr float kMinRelativeError = 1e-4f, kMaxRelativeError = 4;

const uint32_t* counting_tags() {
  static const auto tags = [] {
    std::array<uint32_t, BeamSearch::kMaxWidth * kCodewords + kReadPast> numbers;
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
  }();
  return tags.data();
}

}  // namespace

struct BeamSearch::Path {
  float error = 0, excess = 0;
  uint8_t numbers[kMaxBytes] = {};
};

BeamSearch::BeamSearch(const Eigen::Ref<const RowMajorMatrix>& codewords,
                       const Eigen::RowVectorXf& offsets, const Eigen::RowVectorXf& penalties,
                       const Eigen::RowVectorXf& usual_errors, float demotion,
                       std::vector<float> levels, size_t width)
    : codewords_(codewords),
      offsets_(offsets),
      penalties_(penalties),
      usual_errors_(usual_errors),
      demotion_(demotion),
      levels_(std::move(levels)),
      n_books_(penalties.size()),
      width_(width),
      own_errors_(RowMajorMatrix(-2 * codewords.transpose()),
                  codewords.rowwise().squaredNorm().transpose()) {}

double BeamSearch::cost() const {
  return double(kCodewords * n_books_) * (1 + double(width_ * (4 + n_books_)) / n_inputs());
}

void BeamSearch::compute_products() const {
  products_.resize(n_books_);
  for (size_t byte = 1; byte < n_books_; ++byte) {
    const size_t n_earlier = byte * kCodewords;
    products_[byte].resize(n_earlier, kCodewords);
    Panels(RowMajorMatrix(2 * codewords_.middleRows(n_earlier, kCodewords).transpose()))
        .dots({n_earlier, n_inputs(), codewords_.data()}, products_[byte].data());
  }
}

const float* BeamSearch::products(size_t earlier_byte, size_t number, size_t byte) const {
  return &products_[byte](earlier_byte * kCodewords + number, 0);
}

float BeamSearch::relative_error(const Path& path, size_t byte) const {
  return std::clamp(path.error / usual_errors_[byte], kMinRelativeError, kMaxRelativeError);
}

uint8_t BeamSearch::nearest_level(const Path& path) const {
  const float value = path.excess - demotion_ * (1 - relative_error(path, n_books_));
  const auto above = std::lower_bound(levels_.begin() + 1, levels_.end() - 1, value);
  return uint8_t(above - levels_.begin() - (value - above[-1] < *above - value));
}

// Writes the best extensions by one byte, best first, and returns how many they are.
size_t BeamSearch::extend(const Path* paths, size_t n_paths, size_t byte, const float* own,
                          Path* out) const {
  thread_local TaggedValues kept;
  const size_t wanted = byte + 1 == n_books_ ? 1 : width_;
  const float *offsets = offsets_.data() + byte * kCodewords, *rows[kMaxBytes];
  float costs[kCodewords + kReadPast] = {}, limit = 0;
  const float relative = relative_error(paths[0], byte);
  const float penalty = penalties_[byte] / relative, aim = demotion_ * (1 - relative);
  kept.resize(0);
  for (size_t p = 0; p < n_paths; ++p) {
    const Path& path = paths[p];
    for (size_t j = 0; j < byte; ++j) rows[j] = products(j, path.numbers[j], byte);
    kernels().extend_beam({rows, byte, own, offsets, path.error, path.excess - aim, penalty},
                          costs);
    if (p == 0) limit = limit_keeping(costs, kCodewords, wanted, 2 * wanted);
    const size_t n = kept.size();
    kept.resize(n + kCodewords);
    kept.resize(n + kernels().keep_at_or_below(costs, counting_tags() + p * kCodewords, kCodewords,
                                               limit, kept.values() + n, kept.tags() + n));
  }
  kept.keep_smallest(wanted);
  for (size_t i = 0; i < kept.size(); ++i) {
    Path& path = out[i] = paths[kept.tags()[i] / kCodewords];
    const uint8_t number = path.numbers[byte] = uint8_t(kept.tags()[i]);
    float cross = 0;
    for (size_t j = 0; j < byte; ++j) cross += products(j, path.numbers[j], byte)[number];
    path.error += cross + own[number];
    path.excess += cross - offsets[number];
  }
  return kept.size();
}

// All rows take each byte in turn, so that its products stay in the cache.
void BeamSearch::apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const {
  std::call_once(has_products_, [this] { compute_products(); });
  const size_t stride = own_errors_.stride(), out_stride = round_up(n_outputs(), kPanelUnit);
  scratch.resize(rows.n_rows * stride);
  own_errors_.dots(rows, scratch.data());
  for (float& error : scratch) error = std::abs(error) < kMaxError ? error : kMaxError;
  std::vector<Path> paths(rows.n_rows * width_), longer(paths.size());
  std::vector<size_t> n_paths(rows.n_rows, 1);
  for (size_t i = 0; i < rows.n_rows; ++i) {
    const float square =
        kernels().rows[0].dot.one({rows.row(i), 1, 0}, rows.length(i), rows.row(i));
    paths[i * width_].error = square < kMaxError ? square : kMaxError;
  }
  for (size_t byte = 0; byte < n_books_; ++byte, paths.swap(longer))
    for (size_t i = 0; i < rows.n_rows; ++i)
      n_paths[i] = extend(&paths[i * width_], n_paths[i], byte,
                          &scratch[i * stride + byte * kCodewords], &longer[i * width_]);
  for (size_t i = 0; i < rows.n_rows && !levels_.empty(); ++i)
    paths[i * width_].numbers[n_books_] = nearest_level(paths[i * width_]);
  for (size_t i = 0; i < rows.n_rows; ++i)
    for (size_t bit = 0; bit < out_stride; ++bit)
      out[i * out_stride + bit] = paths[i * width_].numbers[bit / 8] << bit % 8 & 128 ? 1 : -1;
}

}  // namespace bitkin
