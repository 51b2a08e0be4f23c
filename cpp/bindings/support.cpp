#include "support.h"

#include <unistd.h>

#include <algorithm>
#include <exception>

namespace bitkin::bindings {
namespace {

thread_local PyThreadState* released_state = nullptr;

// Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack, which
// C++ frames do not survive. Such a thread sleeps until the process exits.
void take_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();
  }
}

void poll_signals() {
  PyThreadState* state = released_state;
  take_gil(state);
  std::exception_ptr raised;
  if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(py::error_already_set());
  released_state = PyEval_SaveThread();
  if (raised) std::rethrow_exception(raised);
}

}  // namespace

void run_job(size_t n_threads, const std::function<void(Job&)>& work) {
  Job job(n_threads, poll_signals);
  std::exception_ptr failure;
  PyThreadState* state = released_state = PyEval_SaveThread();
  try {
    work(job);
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil(state);
  if (failure) std::rethrow_exception(failure);
}

void check_csr(const int64_t* starts, size_t n_rows, const int32_t* columns, size_t n_values,
               size_t dim) {
  require(starts[0] == 0 && size_t(starts[n_rows]) == n_values &&
              std::is_sorted(starts, starts + n_rows + 1),
          "the sparse matrix's row offsets are out of order");
  uint32_t largest = 0;
  for (size_t i = 0; i < n_values; ++i) largest = std::max(largest, uint32_t(columns[i]));
  require(largest < dim, "the sparse matrix has a column index outside its shape");
}

Matrix matrix_view(py::handle rows) {
  if (!py::isinstance<py::tuple>(rows)) {
    const auto dense = view<float>(rows, {kAny, kAny}, "rows");
    return {size_t(dense.shape(0)), size_t(dense.shape(1)), dense.data()};
  }
  const auto parts = py::reinterpret_borrow<py::tuple>(rows);
  const auto [n_rows, dim] = parts[3].cast<std::pair<size_t, size_t>>();
  const auto values = view<float>(parts[0], {kAny}, "values");
  const auto columns = view<int32_t>(parts[1], {size_t(values.size())}, "columns");
  const auto starts = view<int64_t>(parts[2], {n_rows + 1}, "starts");
  check_csr(starts.data(), n_rows, columns.data(), values.size(), dim);
  return {n_rows, dim, values.data(), starts.data(), columns.data()};
}

py::array aligned_empty(const std::vector<size_t>& shape, const py::dtype& dtype) {
  size_t bytes = dtype.itemsize();
  for (size_t extent : shape) bytes *= extent;
  Array<uint8_t> buffer(bytes + 64);
  uint8_t* start = buffer.mutable_data();
  return py::array(dtype, shape, start + -reinterpret_cast<uintptr_t>(start) % 64, buffer);
}

}  // namespace bitkin::bindings
