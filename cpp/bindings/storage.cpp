// Segments and snapshots over NumPy arrays. The arrays may come from a file, so every size and
// every index that the core will follow is checked here.

#include <pybind11/native_enum.h>

#include <algorithm>
#include <optional>

#include "bitkin/rescore/distances.h"
#include "bitkin/storage/snapshot.h"
#include "matrices.h"
#include "queries.h"

namespace bitkin::bindings {
namespace {

template <class T>
const T* column(const py::dict& columns, const char* name, std::initializer_list<size_t> shape) {
  return columns.contains(name) ? view<T>(columns[name], shape, name).data() : nullptr;
}

void require_rows(const uint32_t* rows, size_t count, size_t n_rows) {
  uint32_t largest = 0;
  for (size_t i = 0; i < count; ++i) largest = std::max(largest, rows[i]);
  require(largest < n_rows, "a slot names a missing row");
}

void require_offsets(const uint32_t* offsets, size_t count, size_t n_rows) {
  require(
      offsets[0] == 0 && offsets[count - 1] == n_rows && std::is_sorted(offsets, offsets + count),
      "the slot offsets are out of order");
}

Vectors vectors_view(const Schema& schema, const py::dict& columns, size_t n_rows) {
  const bool sparse = columns.contains("entries");
  if (!sparse && !columns.contains("vectors")) return {};
  const py::array raw = columns[sparse ? "entries" : "vectors"];
  Vectors vectors{.raw = raw.data(), .dim = schema.dim};
  const py::dtype type = raw.dtype();
  vectors.scalar = type.equal(py::dtype::of<float>())     ? Scalar::kFloat32
                   : type.equal(py::dtype::of<uint8_t>()) ? Scalar::kUint8
                                                          : Scalar::kFloat16;
  require(vectors.scalar != Scalar::kFloat16 || type.equal(py::dtype("float16")),
          "the stored rows have an unknown type");
  require(raw.flags() & py::array::c_style, "the stored rows are not contiguous");
  vectors.scales = column<float>(columns, "scales", {n_rows});
  vectors.offsets = column<float>(columns, "offsets", {n_rows});
  if (!sparse) {
    require(raw.ndim() == 2 && size_t(raw.shape(0)) == n_rows && size_t(raw.shape(1)) == schema.dim,
            "the stored rows have the wrong shape");
    return vectors;
  }
  vectors.starts = view<int64_t>(columns["entry_starts"], {n_rows + 1}, "entry_starts").data();
  vectors.columns = view<int32_t>(columns["entry_columns"], {size_t(raw.size())}, "columns").data();
  check_csr(vectors.starts, n_rows, vectors.columns, raw.size(), schema.dim);
  return vectors;
}

std::vector<HashTable> hash_tables_view(const Schema& schema, const py::dict& columns,
                                        size_t n_rows) {
  if (!columns.contains("table_rows")) return {};
  const size_t bits = HashTable::directory_bits(n_rows, schema.key_bits);
  const size_t n_tables = schema.n_tables, n_entries = (size_t{1} << bits) + 1;
  const auto array = [&](const char* name, size_t length) {
    return view<uint32_t>(columns[name], {n_tables, length}, name).data();
  };
  const uint32_t *directory = array("table_directory", n_entries),
                 *rows = array("table_rows", n_rows);
  const uint32_t* keys = bits < schema.key_bits ? array("table_keys", n_rows) : nullptr;
  require_rows(rows, n_tables * n_rows, n_rows);
  std::vector<HashTable> tables;
  for (size_t t = 0; t < n_tables; ++t, directory += n_entries) {
    require_offsets(directory, n_entries, n_rows);
    tables.push_back({directory, keys ? keys + t * n_rows : nullptr, rows + t * n_rows,
                      unsigned(schema.key_bits - bits)});
  }
  return tables;
}

InvertedLists lists_view(const Schema& schema, const py::dict& columns, size_t n_rows) {
  InvertedLists lists{{column<uint32_t>(columns, "list_starts", {schema.n_lists + 1})}};
  if (!lists.starts) return lists;
  lists.n_slots = lists.starts[schema.n_lists];
  require_offsets(lists.starts, schema.n_lists + 1, lists.n_slots);
  require(schema.n_lists > 0 && lists.n_slots >= n_rows &&
              schema.code_bytes() > sizeof(CodeHeader) &&
              std::all_of(lists.starts, lists.starts + schema.n_lists + 1,
                          [](uint32_t start) { return start % 4 == 0; }),
          "the lists have impossible sizes");
  const size_t padded = lists.n_slots + InvertedLists::kPadding;
  const size_t n_bytes =
      lists.n_slots * (schema.code_bytes() - sizeof(CodeHeader)) + InvertedLists::kPadding;
  lists.rows = view<uint32_t>(columns["list_rows"], {padded}, "list_rows").data();
  lists.constants = view<float>(columns["list_constants"], {padded}, "list_constants").data();
  lists.factors = view<float>(columns["list_factors"], {padded}, "list_factors").data();
  lists.excesses = view<float>(columns["list_excesses"], {padded}, "list_excesses").data();
  lists.bounds = view<float>(columns["list_bounds"], {2 * schema.n_lists}, "list_bounds").data();
  for (size_t list = 0; list < schema.n_lists; ++list)
    lists.max_list_size = std::max(lists.max_list_size, lists.size(list));
  lists.codes = view<uint8_t>(columns["list_codes"], {n_bytes}, "list_codes").data();
  require_rows(lists.rows, padded, n_rows);
  return lists;
}

CodeLists code_lists_view(const Schema& schema, const py::dict& columns, size_t n_rows) {
  CodeLists lists{{column<uint32_t>(columns, "code_list_starts", {schema.n_lists + 1})}};
  if (!lists.starts) return lists;
  require_offsets(lists.starts, schema.n_lists + 1, n_rows);
  const size_t n_bytes = n_rows * schema.code_bytes() + kBlockRows;
  lists.codes = view<uint8_t>(columns["code_list_codes"], {n_bytes}, "code_list_codes").data();
  lists.rows = view<uint32_t>(columns["code_list_rows"], {n_rows}, "code_list_rows").data();
  require_rows(lists.rows, n_rows, n_rows);
  for (size_t list = 0; list < schema.n_lists; ++list)
    lists.max_list_size = std::max(lists.max_list_size, lists.size(list));
  return lists;
}

// In place of "members", a segment that is never saved may have the descriptor of their file.
Sets sets_view(const py::dict& columns, size_t n_rows) {
  Sets sets{column<int64_t>(columns, "member_starts", {n_rows + 1})};
  if (!sets.starts) return sets;
  require(sets.starts[0] == 0 && std::is_sorted(sets.starts, sets.starts + n_rows + 1),
          "the sets' starts are out of order");
  sets.sketches = view<uint8_t>(columns["sketches"], {n_rows, kSketchBytes}, "sketches").data();
  if (const int32_t* file = column<int32_t>(columns, "member_file", {1}))
    sets.file = *file;
  else
    sets.members =
        view<uint64_t>(columns["members"], {size_t(sets.starts[n_rows])}, "members").data();
  return sets;
}

Segment segment_view(const Schema& schema, const py::dict& columns) {
  const auto ids = view<int64_t>(columns["ids"], {kAny}, "ids");
  const size_t n = ids.size();
  require(n > 0 && std::adjacent_find(ids.data(), ids.data() + n, std::greater_equal()) ==
                       ids.data() + n,
          "a segment's ids must rise");
  Segment segment;
  segment.n_rows = n;
  segment.ids = ids.data();
  segment.consecutive_ids = uint64_t(ids.data()[n - 1]) - uint64_t(ids.data()[0]) == n - 1;
  const size_t stride = BitPlanes::stride_for(n);
  segment.planes = {
      column<uint64_t>(columns, "planes", {BitPlanes::planes_for(schema.n_bits), stride}),
      schema.n_bits, stride};
  segment.slot_rows = column<uint32_t>(columns, "slot_rows", {n});
  require(bool(segment.slot_rows) == (schema.metric == Metric::kTanimoto),
          "the row order does not suit the metric");
  if (segment.slot_rows) require_rows(segment.slot_rows, n, n);
  segment.blocks = column<uint8_t>(columns, "blocks",
                                   {ceil_div(n, kBlockRows), schema.code_bytes(), kBlockRows});
  segment.code_lists = code_lists_view(schema, columns, n);
  segment.tables = hash_tables_view(schema, columns, n);
  segment.table_codes =
      column<uint8_t>(columns, "table_codes",
                      {schema.n_tables, ceil_div(n, kBlockRows), schema.code_bytes(), kBlockRows});
  segment.short_codes = column<uint8_t>(columns, "short_codes", {n, schema.short_code_bytes()});
  segment.lists = lists_view(schema, columns, n);
  segment.vectors = segment.vectors_in_order = vectors_view(schema, columns, n);
  if (columns.contains("scattered_vectors")) {
    const py::array scattered = columns["scattered_vectors"], rows = columns["vectors"];
    require(scattered.nbytes() == rows.nbytes(), "the two views of the rows differ");
    segment.vectors.raw = scattered.data();
  }
  segment.sets = sets_view(columns, n);
  return segment;
}

Snapshot snapshot_view(const Schema& schema, const py::tuple& segments, size_t n_live) {
  std::vector<Part> parts;
  for (py::handle entry : segments) {
    const auto pair = entry.cast<py::tuple>();
    const auto& segment = pair[0].cast<const Segment&>();
    parts.push_back({&segment, view<uint64_t>(pair[1], {segment.mask_words()}, "mask").data(), 0});
  }
  return {schema, std::move(parts), n_live};
}

// Returns a snapshot of the segments in `snapshot`, under the masks of `other`.
Snapshot masked_like(const Snapshot& snapshot, const Snapshot& other) {
  std::vector<Part> parts = snapshot.parts();
  const auto n_rows = [](const Part& part) { return part.segment->n_rows; };
  require(std::ranges::equal(parts, other.parts(), {}, n_rows, n_rows), "the segments differ");
  for (size_t p = 0; p < parts.size(); ++p) parts[p].mask = other.parts()[p].mask;
  return {snapshot.schema(), std::move(parts), other.n_eligible()};
}

std::span<const int64_t> id_span(py::handle ids) {
  const auto array = view<int64_t>(ids, {kAny}, "ids");
  return {array.data(), size_t(array.size())};
}

template <auto kFilter>
Snapshot filtered(const Snapshot& snapshot, py::handle ids) {
  const auto given = id_span(ids);
  std::optional<Snapshot> result;
  run_job(1, [&](Job& job) { result = (snapshot.*kFilter)(given, job); });
  return std::move(*result);
}

// Returns each part's mask, as a view, and how many rows it leaves.
py::list masks(const py::object& owner) {
  const auto& snapshot = owner.cast<const Snapshot&>();
  py::list result(snapshot.parts().size());
  for (size_t p = result.size(), n_left = snapshot.n_eligible(); p-- > 0;) {
    const std::span mask(snapshot.parts()[p].mask, snapshot.parts()[p].segment->mask_words());
    size_t count = p == 0 ? n_left : 0;  // the first part is the largest, and needs no counting
    for (size_t i = 0; p > 0 && i < mask.size(); ++i) count += std::popcount(mask[i]);
    n_left -= count;
    result[p] = py::make_tuple(Array<uint64_t>(mask.size(), mask.data(), owner), count);
  }
  return result;
}

Snapshot skipping_empty_lists(const Snapshot& snapshot, const py::list& given) {
  const auto parts = snapshot.parts_with_lists();
  require(snapshot.schema().n_lists > 0 && given.size() == parts.size(),
          "each segment with lists needs an entry");
  std::vector<const uint32_t*> row_lists;
  for (size_t p = 0; p < parts.size(); ++p)
    row_lists.push_back(view<uint32_t>(given[p], {parts[p].segment->n_rows}, "row_lists").data());
  std::optional<Snapshot> result;
  run_job(1, [&](Job&) { result = snapshot.skipping_empty_lists(row_lists); });
  return std::move(*result);
}

Snapshot with_compact_lists(const Snapshot& snapshot) {
  require(std::ranges::all_of(snapshot.parts_with_lists(),
                              [](const Part& part) { return part.segment->lists.starts; }),
          "a segment has no lists");
  std::optional<Snapshot> result;
  run_job(1, [&](Job& job) { result = snapshot.with_compact_lists(job); });
  return std::move(*result);
}

Segment segment_with_compact_lists(const Segment& segment, const Schema& schema, py::handle given) {
  require(segment.lists.starts, "the segment has no lists");
  const uint64_t* mask = view<uint64_t>(given, {segment.mask_words()}, "mask").data();
  Segment result;
  run_job(1, [&](Job& job) { result = segment.with_compact_lists(schema, mask, job); });
  return result;
}

py::dict planes_from_codes(const Schema& schema, py::handle codes) {
  const auto rows = view<uint8_t>(codes, {kAny, schema.code_bytes()}, "codes");
  const size_t n = rows.shape(0);
  auto planes = aligned<uint64_t>({BitPlanes::planes_for(schema.n_bits), BitPlanes::stride_for(n)});
  py::dict columns("planes"_a = planes);
  uint32_t* slot_rows = nullptr;
  if (schema.metric == Metric::kTanimoto) {
    Array<uint32_t> order(n);
    columns["slot_rows"] = order;
    slot_rows = order.mutable_data();
  }
  uint64_t* words = planes.mutable_data();
  run_job(0, [&](Job& job) {
    if (slot_rows) order_by_ones(rows.data(), n, schema.n_bits, slot_rows);
    build_planes(rows.data(), slot_rows, n, schema.n_bits, words, job);
  });
  return columns;
}

Array<uint8_t> codes_from_planes(const Segment& segment) {
  require(segment.planes.words, "the segment has no planes");
  Array<uint8_t> codes({segment.n_rows, ceil_div(segment.planes.n_bits, 8)});
  uint8_t* out = codes.mutable_data();
  run_job(0, [&](Job& job) {
    read_planes(segment.planes, segment.slot_rows, segment.n_rows, out, job);
  });
  return codes;
}

Array<uint8_t> rows_from_planes(const Segment& segment, py::handle wanted) {
  const auto rows = id_span(wanted);
  require(segment.planes.words, "the segment has no planes");
  for (int64_t row : rows) require(size_t(row) < segment.n_rows, "a row is out of range");
  Array<uint8_t> codes({rows.size(), ceil_div(segment.planes.n_bits, 8)});
  uint8_t* out = codes.mutable_data();
  run_job(1,
          [&](Job&) { read_rows(segment.planes, segment.slot_rows, segment.n_rows, rows, out); });
  return codes;
}

// Returns the decoded values of some stored rows, end to end.
Array<float> decode(const Schema& schema, const py::dict& columns, size_t n_rows) {
  const Vectors vectors = vectors_view(schema, columns, n_rows);
  require(vectors.raw, "there are no stored rows");
  Array<float> values(vectors.start(n_rows));
  float* out = values.mutable_data();
  run_job(1, [&](Job&) {
    for (size_t row = 0; row < n_rows; ++row) vectors.decode(row, out + vectors.start(row));
  });
  return values;
}

Array<float> inverse_norms(py::handle rows) {
  const Matrix matrix = matrix_view(rows);
  Array<float> factors(matrix.n_rows);
  float* out = factors.mutable_data();
  run_job(1, [&](Job&) {
    for (size_t i = 0; i < matrix.n_rows; ++i)
      out[i] = inverse_norm(matrix.row(i), matrix.length(i));
  });
  return factors;
}

Schema make_schema(Metric metric, size_t n_bits, size_t dim, size_t n_tables, size_t key_bits,
                   size_t n_lists, float p, py::handle centre, py::handle weights) {
  require(n_bits <= kMaxBits && dim <= INT32_MAX, "too many bits or features");
  require(key_bits <= 32 && n_tables <= n_bits && n_tables * key_bits <= n_bits,
          "the keys exceed the codes");
  require(n_lists == 0 || (n_lists < 1 << 24 && n_bits > 0), "the lists are impossible");
  require(p > 0 && p <= 2, "p is out of range");
  Schema schema{metric, n_bits, dim, n_tables, key_bits, n_lists, p};
  if (!weights.is_none()) schema.weights = weights_from(weights);
  if (!centre.is_none()) {
    const auto values = eigen_vector(centre, dim, "centre");
    require(values.allFinite(), "the store's centre is not finite");
    schema.centre = std::make_shared<std::vector<float>>(values.begin(), values.end());
  }
  return schema;
}

}  // namespace

void bind_storage(py::module_& module) {
  module.attr("TILE_ROWS") = kTileRows;
  module.attr("BLOCK_ROWS") = kBlockRows;
  py::native_enum<Metric>(module, "Metric", "enum.Enum")
      .value("HAMMING", Metric::kHamming)
      .value("TANIMOTO", Metric::kTanimoto)
      .value("L2", Metric::kL2)
      .value("COSINE", Metric::kCosine)
      .value("INNER_PRODUCT", Metric::kInnerProduct)
      .value("LP", Metric::kLp)
      .value("JACCARD", Metric::kJaccard)
      .finalize();
  py::class_<Schema>(module, "Schema")
      .def(py::init(&make_schema), "metric"_a, "n_bits"_a, "dim"_a, "n_tables"_a = 0,
           "key_bits"_a = 0, "n_lists"_a = 0, "p"_a = 2, "centre"_a = py::none(),
           "weights"_a = py::none());
  py::class_<Segment>(module, "Segment")
      .def(py::init(&segment_view), py::keep_alive<1, 3>())
      .def("with_compact_lists", segment_with_compact_lists, py::keep_alive<0, 1>())
      .def("codes_from_planes", codes_from_planes)
      .def("rows_from_planes", rows_from_planes);
  py::class_<Snapshot>(module, "Snapshot")
      .def(py::init(&snapshot_view), py::keep_alive<1, 3>())
      .def("masked_like", masked_like, py::keep_alive<0, 1>(), py::keep_alive<0, 2>())
      .def("__len__", &Snapshot::n_eligible)
      .def("__contains__",
           [](const Snapshot& snapshot, int64_t id) {
             int64_t position;
             Job job(1);
             snapshot.locate({&id, 1}, &position, job);
             return position != Snapshot::kAbsent;
           })
      .def("locate",
           [](const Snapshot& snapshot, py::handle ids) {
             const auto wanted = id_span(ids);
             Array<int64_t> positions(wanted.size());
             int64_t* out = positions.mutable_data();
             run_job(1, [&](Job& job) { snapshot.locate(wanted, out, job); });
             return positions;
           })
      .def("masks", masks)
      .def("skipping_empty_lists", skipping_empty_lists, py::keep_alive<0, 1>())
      .def("with_compact_lists", with_compact_lists, py::keep_alive<0, 1>())
      .def("restrict", filtered<&Snapshot::restrict>, py::keep_alive<0, 1>())
      .def("exclude", filtered<&Snapshot::exclude>, py::keep_alive<0, 1>());
  module.def("planes_from_codes", planes_from_codes);
  module.def("decode", decode);
  module.def("all_within", [](py::handle rows, float limit) {
    const auto values = view<float>(rows, {kAny, kAny}, "rows");
    return kernels().all_within(values.data(), values.size(), limit);
  });
  module.def("inverse_norms", inverse_norms);
}

}  // namespace bitkin::bindings
