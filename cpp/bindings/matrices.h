#pragma once

// Checked Eigen views of arrays.

#include "bitkin/encode/panels.h"
#include "support.h"

namespace bitkin::bindings {

inline Eigen::Map<const RowMajorMatrix> eigen_matrix(py::handle object, const char* name) {
  const auto array = view<float>(object, {kAny, kAny}, name);
  require(array.size() > 0, "a learned matrix is empty");
  return {array.data(), array.shape(0), array.shape(1)};
}

inline Eigen::Map<const Eigen::RowVectorXf> eigen_vector(py::handle object, size_t size,
                                                         const char* name) {
  return {view<float>(object, {size}, name).data(), Eigen::Index(size)};
}

}  // namespace bitkin::bindings
