#pragma once

// Checks that queries suit a snapshot, and their projection.

#include <algorithm>

#include "bitkin/encode/encoder.h"
#include "bitkin/storage/snapshot.h"
#include "support.h"

namespace bitkin::bindings {

template <class Has>
bool every_segment(const Snapshot& snapshot, Has has) {
  return std::ranges::all_of(snapshot.parts(),
                             [&](const Part& part) { return has(*part.segment); });
}

inline Tversky weights_from(py::handle given) {
  const auto [alpha, beta] = given.cast<std::pair<double, double>>();
  require(alpha >= 0 && beta >= 0 && alpha + beta < 1e6, "the weights are out of range");
  return {alpha, beta};
}

inline void require_vectors(const Snapshot& snapshot, const Matrix& queries) {
  const auto matches = [&](const Segment& segment) {
    return segment.vectors.raw && segment.vectors.sparse() == queries.sparse();
  };
  require(!queries.sparse() || snapshot.schema().metric != Metric::kLp, "l_p needs dense rows");
  require(queries.sparse() || snapshot.schema().metric != Metric::kJaccard,
          "Jaccard needs sparse rows");
  require(queries.dim == snapshot.schema().dim && every_segment(snapshot, matches),
          "the queries do not match the stored rows");
}

class ProjectedQueries {
 public:
  // `projector` is an Encoder, or the queries' projections.
  ProjectedQueries(py::handle queries, py::handle projector, size_t width)
      : rows(matrix_view(queries)), width_(width) {
    if (py::isinstance<py::array>(projector)) {
      given_ = view<float>(projector, {rows.n_rows, width}, "projections").data();
    } else {
      encoder_ = &projector.cast<const Encoder&>();
      require(encoder_->n_outputs() == width, "the encoder does not match the codes");
    }
  }

  // This needs no GIL. With `signs`, values are +1 or -1, under which quantization distance is
  // Hamming distance. The end is padded for pack_signs.
  std::vector<float> project(Job& job, bool signs) const {
    std::vector<float> values(rows.n_rows * width_ + kPanelUnit);
    if (encoder_)
      encoder_->project(rows, values.data(), job);
    else
      std::copy_n(given_, rows.n_rows * width_, values.data());
    if (signs)
      for (float& value : values) value = value > 0 ? 1 : -1;
    return values;
  }

  const Matrix rows;

 private:
  size_t width_;
  const Encoder* encoder_ = nullptr;
  const float* given_ = nullptr;
};

}  // namespace bitkin::bindings
