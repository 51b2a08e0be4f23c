#pragma once

#include <mutex>

#include "bitkin/encode/layers.h"
#include "bitkin/simd/kernels.h"

namespace bitkin {

// Chooses one codeword from each codebook, so that their sum is near the row, by a beam search
// (Babenko and Lempitsky, 2014). Its outputs are the bits of their numbers, as 1 and -1.
//
// A sum's squared length is additive only but for the codewords' products with each other. A code's
// excess is those products, less its codewords' `offsets`. As in composite quantization (Zhang et
// al., 2014), each step adds a penalty on the excess to the squared error.
//
// A row with a large error lies apart from the others. It needs less of a penalty, and is seldom
// anyone's neighbour, so its excess is aimed lower by `demotion` for each usual error that it has
// too many. Tables leave the excess out, and so put such a row further away.
//
// With kCodewords rising `levels`, one more byte names the level that is nearest to the excess,
// less that aim. It then needs no penalty.
class BeamSearch final : public Layer {
 public:
  static constexpr size_t kMaxBytes = 32, kMaxWidth = 64;

  // `codewords` has kCodewords rows for each codebook. `usual_errors` are those before each byte.
  BeamSearch(const Eigen::Ref<const RowMajorMatrix>& codewords, const Eigen::RowVectorXf& offsets,
             const Eigen::RowVectorXf& penalties, const Eigen::RowVectorXf& usual_errors,
             float demotion, std::vector<float> levels, size_t width);

  size_t n_inputs() const override { return own_errors_.dim(); }
  size_t n_outputs() const override { return 8 * (n_books_ + !levels_.empty()); }
  double cost() const override;
  void apply(const Matrix& rows, float* out, Eigen::VectorXf& scratch) const override;

 private:
  struct Path;

  void compute_products() const;
  float relative_error(const Path& path, size_t byte) const;
  uint8_t nearest_level(const Path& path) const;
  const float* products(size_t earlier_byte, size_t number, size_t byte) const;
  size_t extend(const Path* paths, size_t n_paths, size_t byte, const float* own, Path* out) const;

  RowMajorMatrix codewords_;
  Eigen::RowVectorXf offsets_, penalties_, usual_errors_;
  float demotion_;
  std::vector<float> levels_;
  size_t n_books_, width_;
  Panels own_errors_;  // |codeword|^2 - 2 codeword . row
  // For each byte, twice the products of all earlier codewords with its own. They take megabytes,
  // which an index that is only searched does not need.
  mutable std::once_flag has_products_;
  mutable std::vector<RowMajorMatrix> products_;
};

}  // namespace bitkin
