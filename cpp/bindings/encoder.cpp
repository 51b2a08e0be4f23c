#include "bitkin/encode/encoder.h"

#include <cmath>
#include <map>

#include "bitkin/encode/kernel.h"
#include "bitkin/simd/kernels.h"
#include "matrices.h"

namespace bitkin::bindings {
namespace {

std::shared_ptr<Layer> affine(py::handle weights, py::handle centre, py::handle bias) {
  const auto matrix = eigen_matrix(weights, "weights");
  return std::make_shared<Affine>(matrix, eigen_vector(centre, matrix.rows(), "centre"),
                                  eigen_vector(bias, matrix.cols(), "bias"));
}

std::shared_ptr<Layer> cosine(size_t width) {
  require(width > 0 && width <= kMaxBits, "a cosine layer's width is out of range");
  return std::make_shared<Cosine>(width);
}

std::shared_ptr<Layer> stumps(size_t n_inputs, py::handle features, py::handle thresholds,
                              py::handle votes) {
  const auto read = view<int32_t>(features, {kAny}, "features");
  require(read.size() > 0, "a layer of stumps is empty");
  return std::make_shared<Stumps>(n_inputs, std::vector(read.data(), read.data() + read.size()),
                                  eigen_vector(thresholds, read.size(), "thresholds"),
                                  eigen_vector(votes, read.size(), "votes"));
}

KernelFunction kernel_function(const std::string& name, double gamma, unsigned degree,
                               double coef0) {
  static const std::map<std::string, KernelKind> kinds{{"rbf", KernelKind::kRbf},
                                                       {"polynomial", KernelKind::kPolynomial},
                                                       {"chi2", KernelKind::kChiSquared},
                                                       {"intersection", KernelKind::kIntersection}};
  require(kinds.contains(name), "the kernel's name is unknown");
  require(gamma > 0 && std::isfinite(float(gamma)) && std::isfinite(float(coef0)) && degree >= 1 &&
              degree <= kMaxDegree,
          "the kernel's gamma, degree or coef0 is out of range");
  return {kinds.at(name), gamma, degree, coef0};
}

std::shared_ptr<Layer> kernel(const std::string& name, double gamma, unsigned degree, double coef0,
                              py::handle anchors) {
  return kernel_layer(kernel_function(name, gamma, degree, coef0), matrix_view(anchors));
}

Array<float> distances(const std::string& name, double gamma, unsigned degree, double coef0,
                       py::handle queries, py::handle rows) {
  const KernelFunction function = kernel_function(name, gamma, degree, coef0);
  const Matrix left = matrix_view(queries), right = matrix_view(rows);
  Array<float> result({left.n_rows, right.n_rows});
  float* out = result.mutable_data();
  run_job(1, [&](Job& job) { kernel_distances(function, left, right, out, job); });
  return result;
}

template <class T, void (Encoder::*Method)(const Matrix&, T*, Job&) const>
Array<T> apply(const Encoder& encoder, py::handle rows) {
  const Matrix matrix = matrix_view(rows);
  const size_t width = sizeof(T) == 1 ? ceil_div(encoder.n_outputs(), 8) : encoder.n_outputs();
  Array<T> result({matrix.n_rows, width});
  T* out = result.mutable_data();
  run_job(0, [&](Job& job) { (encoder.*Method)(matrix, out, job); });
  return result;
}

}  // namespace

void bind_encoder(py::module_& module) {
  py::register_exception<BadValue>(module, "BadValue", PyExc_ValueError);
  py::register_exception<NegativeValue>(module, "NegativeValue", PyExc_ValueError);
  module.attr("MAX_DEGREE") = kMaxDegree;
  module.def("check_values", [](py::handle rows) {
    const Matrix matrix = matrix_view(rows);
    run_job(1, [&](Job&) { check_values(matrix); });
  });

  py::class_<Layer, std::shared_ptr<Layer>>(module, "Layer");
  module.def("affine", affine, "weights"_a, "centre"_a, "bias"_a);
  module.def("cosine", cosine, "width"_a);
  module.def("stumps", stumps, "n_inputs"_a, "features"_a, "thresholds"_a, "votes"_a);
  module.def("kernel", kernel, "name"_a, "gamma"_a, "degree"_a, "coef0"_a, "anchors"_a);
  module.def("kernel_distances", distances);

  py::class_<Encoder>(module, "Encoder")
      .def(py::init([](const std::vector<std::shared_ptr<Layer>>& layers) {
        return Encoder({layers.begin(), layers.end()});
      }))
      .def_property_readonly("n_inputs", &Encoder::n_inputs)
      .def_property_readonly("n_outputs", &Encoder::n_outputs)
      .def("project", apply<float, &Encoder::project>)
      .def("encode", apply<uint8_t, &Encoder::encode>);
}

}  // namespace bitkin::bindings
