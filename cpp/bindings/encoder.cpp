#include "bitkin/encode/encoder.h"

#include "support.h"

namespace bitkin::bindings {
namespace {

Eigen::Map<const RowMajorMatrix> eigen_matrix(py::handle object, const char* name) {
  const auto array = view<float>(object, {kAny, kAny}, name);
  require(array.size() > 0, "a layer's matrix is empty");
  return {array.data(), array.shape(0), array.shape(1)};
}

Eigen::Map<const Eigen::RowVectorXf> eigen_vector(py::handle object, size_t size,
                                                  const char* name) {
  return {view<float>(object, {size}, name).data(), Eigen::Index(size)};
}

std::shared_ptr<Layer> affine(py::handle weights, py::handle centre, py::handle bias) {
  const auto matrix = eigen_matrix(weights, "weights");
  return std::make_shared<Affine>(matrix, eigen_vector(centre, matrix.rows(), "centre"),
                                  eigen_vector(bias, matrix.cols(), "bias"));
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
  module.def("check_values", [](py::handle rows) {
    const Matrix matrix = matrix_view(rows);
    run_job(1, [&](Job&) { check_values(matrix); });
  });

  py::class_<Layer, std::shared_ptr<Layer>>(module, "Layer");
  module.def("affine", affine, "weights"_a, "centre"_a, "bias"_a);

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
