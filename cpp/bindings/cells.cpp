// Cells: learning them, coding rows, and searching.

#include "bitkin/routing/cell_finder.h"
#include "matrices.h"
#include "queries.h"
#include "results.h"
#include "stopping.h"

namespace bitkin::bindings {
namespace {

Matrix dense_rows(py::handle rows, size_t dim) {
  const auto array = view<float>(rows, {kAny, dim}, "rows");
  return {size_t(array.shape(0)), dim, array.data()};
}

Array<uint32_t> nearest_centres(py::handle given, bool coarse, py::handle rows) {
  const auto values = eigen_matrix(given, "centres");
  const Matrix points = dense_rows(rows, values.cols());
  Array<uint32_t> cells(points.n_rows);
  uint32_t* out = cells.mutable_data();
  run_job(0, [&](Job& job) { Centres(values, coarse).nearest(points, out, job); });
  return cells;
}

// Of the rows in each cell.
Array<float> cell_sums(py::handle given_rows, py::handle given_cells, size_t n_cells) {
  const auto rows = eigen_matrix(given_rows, "rows");
  const uint32_t* cells = view<uint32_t>(given_cells, {size_t(rows.rows())}, "cells").data();
  require(std::all_of(cells, cells + rows.rows(), [&](uint32_t cell) { return cell < n_cells; }),
          "a row names a missing cell");
  Array<float> result({n_cells, size_t(rows.cols())});
  Eigen::Map<RowMajorMatrix> sums(result.mutable_data(), n_cells, rows.cols());
  run_job(1, [&](Job&) {
    sums.setZero();
    for (Eigen::Index i = 0; i < rows.rows(); ++i) sums.row(cells[i]) += rows.row(i);
  });
  return result;
}

CellCoder make_coder(const Schema& schema, py::handle axes, py::handle mean, py::handle centres,
                     bool coarse, py::handle spreads, float outside, py::handle bits) {
  const auto matrix = eigen_matrix(axes, "axes"), values = eigen_matrix(centres, "centres");
  const auto pairs = view<uint32_t>(bits, {kAny, 2}, "bits");
  require(size_t(matrix.rows()) == schema.dim && values.cols() == matrix.cols(),
          "the centres do not match the axes");
  require(values.allFinite() && matrix.allFinite(), "a centre or an axis is not finite");
  require(pairs.size() > 0 && pairs.shape(0) % 32 == 0 && pairs.shape(0) <= 8192,
          "the bits must be a multiple of 32");
  std::vector<CellCoder::Bit> list;
  for (py::ssize_t i = 0; i < pairs.shape(0); ++i) {
    list.push_back({pairs.at(i, 0), pairs.at(i, 1)});
    require(list.back().axis < matrix.cols() && (list.back().place < CellCoder::kMaxDepth ||
                                                 list.back().place == CellCoder::kUnused),
            "a bit names a missing axis or place");
  }
  return {schema.metric,
          matrix,
          eigen_vector(mean, schema.dim, "mean"),
          Centres(values, coarse),
          eigen_vector(spreads, matrix.cols(), "spreads"),
          outside,
          std::move(list)};
}

Array<uint8_t> encode(const CellCoder& coder, py::handle given) {
  const Matrix rows = dense_rows(given, coder.dim());
  Array<uint8_t> codes({rows.n_rows, coder.row_bytes()});
  uint8_t* out = codes.mutable_data();
  run_job(0, [&](Job& job) { coder.encode(rows, out, job); });
  return codes;
}

py::dict cells_from_codes(const Schema& schema, py::handle given) {
  const size_t row_bytes = schema.code_bytes();
  require(schema.n_cells > 0, "the layout has no cells");
  const auto codes = view<uint8_t>(given, {kAny, row_bytes}, "codes");
  const size_t n_rows = codes.shape(0);
  Array<uint32_t> starts(schema.n_cells + 1);
  count_cell_slots(codes.data(), n_rows, row_bytes, schema.n_cells, starts.mutable_data());
  const size_t n_slots = starts.at(schema.n_cells), padded = n_slots + CellSlots::kPadding;
  Array<uint32_t> rows(padded);
  Array<float> constants(padded), factors(padded), excesses(padded), bounds(2 * schema.n_cells);
  Array<uint8_t> slot_codes(n_slots * (row_bytes - sizeof(CellHeader)) + CellSlots::kPadding);
  run_job(1, [&](Job&) {
    fill_cell_slots(codes.data(), n_rows, row_bytes, schema.n_cells, starts.data(),
                    rows.mutable_data(), constants.mutable_data(), factors.mutable_data(),
                    excesses.mutable_data(), bounds.mutable_data(), slot_codes.mutable_data());
  });
  return py::dict("cell_starts"_a = starts, "cell_rows"_a = rows, "cell_constants"_a = constants,
                  "cell_factors"_a = factors, "cell_excesses"_a = excesses,
                  "cell_bounds"_a = bounds, "cell_codes"_a = slot_codes);
}

Array<uint8_t> codes_from_cells(const Schema& schema, const Segment& segment) {
  require(segment.cells.starts, "the segment has no cells");
  Array<uint8_t> codes({segment.n_rows, schema.code_bytes()});
  uint8_t* out = codes.mutable_data();
  run_job(1, [&](Job&) {
    std::fill_n(out, segment.n_rows * schema.code_bytes(), 0);
    read_cell_slots(segment.cells, schema.n_cells, schema.code_bytes(), out);
  });
  return codes;
}

py::tuple search_cells(const Snapshot& snapshot, const CellCoder& coder, py::handle rows,
                       py::handle target, py::handle given_stages, size_t n_threads) {
  const Schema& schema = snapshot.schema();
  const Matrix queries = dense_rows(rows, coder.dim());
  require_vectors(snapshot, queries);
  require(schema.n_cells == coder.centres().size() && schema.code_bytes() == coder.row_bytes() &&
              every_segment(snapshot, [](const Segment& segment) { return segment.cells.starts; }),
          "the cells do not match the coder");
  const Goal goal = goal_from(target);
  const Stages stages(given_stages, snapshot, queries.n_rows);
  require(stages.probing() && stages.rescoring(), "a search of cells has two stages");
  Results results(snapshot, queries.n_rows, goal, false);
  run_job(n_threads, [&](Job& job) {
    const CellFinder finder(snapshot, coder, queries, *stages.probing(), *stages.rescoring());
    run_search({snapshot, finder, queries.n_rows, goal}, job, results.sink(true));
  });
  return results.arrays();
}

}  // namespace

void bind_cells(py::module_& module) {
  py::class_<CellCoder>(module, "CellCoder")
      .def(py::init(&make_coder), "schema"_a, "axes"_a, "mean"_a, "centres"_a, "coarse"_a,
           "spreads"_a, "outside"_a, "bits"_a)
      .def_readonly_static("UNUSED", &CellCoder::kUnused)
      .def_property_readonly("row_bytes", &CellCoder::row_bytes)
      .def("encode", encode);
  module.def("nearest_centres", nearest_centres);
  module.def("cell_sums", cell_sums);
  module.def("cells_from_codes", cells_from_codes);
  module.def("codes_from_cells", codes_from_cells);
  module.def("search_cells", search_cells);
}

}  // namespace bitkin::bindings
