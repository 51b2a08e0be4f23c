#include "bitkin/encode/encoder.h"

#include <cmath>
#include <map>

#include "bitkin/encode/convolution.h"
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

std::shared_ptr<Layer> activation(const std::string& name, size_t width) {
  static const std::map<std::string, ActivationKind> kinds{{"cosine", ActivationKind::kCosine},
                                                           {"relu", ActivationKind::kRelu},
                                                           {"tanh", ActivationKind::kTanh},
                                                           {"sigmoid", ActivationKind::kSigmoid},
                                                           {"unit", ActivationKind::kUnit}};
  require(kinds.contains(name), "the activation's name is unknown");
  require(width > 0 && width <= kMaxBits, "an activation's width is out of range");
  return std::make_shared<Activation>(kinds.at(name), width);
}

std::shared_ptr<Layer> convolution(size_t height, size_t width, py::handle weights,
                                   py::handle bias) {
  constexpr double kMaxValues = 1 << 25;  // of one image, before or after the filters
  const auto matrix = eigen_matrix(weights, "weights");
  require(matrix.rows() % Convolution::kTaps == 0, "a convolution's weights have the wrong shape");
  const size_t depth = std::max<size_t>(matrix.rows() / Convolution::kTaps, matrix.cols());
  require(height > 0 && width > 0 && double(height) * double(width) * double(depth) <= kMaxValues,
          "a convolution's height or width is out of range");
  return std::make_shared<Convolution>(height, width, matrix,
                                       eigen_vector(bias, matrix.cols(), "bias"));
}

std::vector<int32_t> read_features(py::handle features) {
  const auto read = view<int32_t>(features, {kAny}, "features");
  require(read.size() > 0, "a layer reads no features");
  return {read.data(), read.data() + read.size()};
}

std::shared_ptr<Layer> columns(size_t n_inputs, py::handle features, float centre, float scale) {
  return std::make_shared<Columns>(n_inputs, read_features(features), centre, scale);
}

std::shared_ptr<Layer> spheres(py::handle centres, py::handle radii) {
  const auto matrix = eigen_matrix(centres, "centres");
  return std::make_shared<Spheres>(matrix, eigen_vector(radii, matrix.cols(), "radii"));
}

std::shared_ptr<Layer> stumps(size_t n_inputs, py::handle features, py::handle thresholds,
                              py::handle votes) {
  const auto read = read_features(features);
  return std::make_shared<Stumps>(n_inputs, read,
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
  module.def("activation", activation, "name"_a, "width"_a);
  module.def("columns", columns, "n_inputs"_a, "features"_a, "centre"_a, "scale"_a);
  module.def("spheres", spheres, "centres"_a, "radii"_a);
  module.def("convolution", convolution, "height"_a, "width"_a, "weights"_a, "bias"_a);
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
