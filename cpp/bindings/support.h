#pragma once

// What every binding needs: checked views of arrays, and running a job without the GIL.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <functional>
#include <initializer_list>
#include <string>

#include "bitkin/matrix.h"
#include "bitkin/parallel/job.h"

namespace bitkin::bindings {

namespace py = pybind11;
using namespace py::literals;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

constexpr size_t kAny = ~size_t{0};

inline void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

// Returns the object itself as an array, never a converted copy, so pointers live as long as it
// does.
template <class T>
Array<T> view(py::handle object, std::initializer_list<size_t> shape, const char* name) {
  const auto array = py::reinterpret_borrow<Array<T>>(object);
  bool valid = Array<T>::check_(object) && size_t(array.ndim()) == shape.size() &&
               reinterpret_cast<uintptr_t>(array.data()) % alignof(T) == 0;
  for (size_t axis = 0; valid && axis < shape.size(); ++axis)
    valid = shape.begin()[axis] == kAny || shape.begin()[axis] == size_t(array.shape(axis));
  if (!valid) throw py::value_error(std::string(name) + " has the wrong type or shape");
  return array;
}

// Views float32 rows, or a bitkin._utils.matrices.Csr.
Matrix matrix_view(py::handle rows);

// Throws unless `starts` rises from 0 to n_values and every column is below dim.
void check_csr(const int64_t* starts, size_t n_rows, const int32_t* columns, size_t n_values,
               size_t dim);

// Returns an uninitialised array that starts on a cache line.
py::array aligned_empty(const std::vector<size_t>& shape, const py::dtype& dtype);

template <class T>
Array<T> aligned(const std::vector<size_t>& shape) {
  return py::reinterpret_borrow<Array<T>>(aligned_empty(shape, py::dtype::of<T>()));
}

// Runs `work` with the GIL released. Ctrl-C interrupts it.
void run_job(size_t n_threads, const std::function<void(Job&)>& work);

void bind_encoder(py::module_& module);
void bind_storage(py::module_& module);
void bind_code_lists(py::module_& module);
void bind_stopping(py::module_& module);
void bind_search(py::module_& module);
void bind_hash_tables(py::module_& module);
void bind_ivf(py::module_& module);
void bind_joins(py::module_& module);
void bind_sets(py::module_& module);
void bind_additive(py::module_& module);
void bind_hex(py::module_& module);

}  // namespace bitkin::bindings
