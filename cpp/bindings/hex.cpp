// Hex text to codes.

#include "bitkin/codes/hex.h"

#include <algorithm>

#include "bitkin/costs.h"
#include "bitkin/simd/kernels.h"
#include "support.h"

namespace bitkin::bindings {
namespace {

// Row i of `codes` comes from text[starts[i]:starts[i + 1]]. Returns what decode_hex does for each.
Array<int64_t> decode_rows(py::handle given_text, py::handle given_starts, py::handle given_codes) {
  const auto text = view<uint8_t>(given_text, {kAny}, "text");
  auto codes = view<uint8_t>(given_codes, {kAny, kAny}, "codes");
  const size_t n = codes.shape(0), width = codes.shape(1);
  const int64_t* starts = view<int64_t>(given_starts, {n + 1}, "starts").data();
  require(starts[0] >= 0 && starts[n] <= text.size() && std::is_sorted(starts, starts + n + 1),
          "the texts' offsets are out of order");
  Array<int64_t> lengths(n);
  const uint8_t* characters = text.data();
  uint8_t* out = codes.mutable_data();
  int64_t* counts = lengths.mutable_data();
  run_job(0, [&](Job& job) {
    job.for_blocks(n, costs::decode_hex(width), [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i)
        counts[i] = decode_hex({characters + starts[i], characters + starts[i + 1]},
                               {out + i * width, width});
    });
  });
  return lengths;
}

void reverse_rows(py::handle given_codes) {
  auto codes = view<uint8_t>(given_codes, {kAny, kAny}, "codes");
  uint8_t* bytes = codes.mutable_data();
  const size_t width = codes.shape(1), n = codes.shape(0);
  run_job(0, [&](Job& job) {
    job.for_blocks(n, costs::reverse_bits(width), [&](size_t begin, size_t end) {
      kernels().reverse_bits(bytes + begin * width, (end - begin) * width);
    });
  });
}

}  // namespace

void bind_hex(py::module_& module) {
  module.def("decode_hex", decode_rows);
  module.def("reverse_bits", reverse_rows);
}

}  // namespace bitkin::bindings
