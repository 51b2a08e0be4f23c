#pragma once

// The inner loops. Each is written once, in src/simd/kernels, and compiled for every instruction
// set; only plain data and function pointers cross this boundary.

#include <cstddef>
#include <cstdint>
#include <span>

namespace bitkin {

// ---- Bit planes: plane j holds bit j of every row, so one register covers hundreds of rows ----

constexpr size_t kTileRows = 512;
constexpr size_t kTileWords = kTileRows / 64;
constexpr size_t kMaxBits = 65536;
constexpr size_t kMaxLevels = 17;    // bits in a score, which is at most 1.5 * kMaxBits
constexpr size_t kPlaneGroup = 8;    // a query's list of planes is padded to a multiple of this
constexpr size_t kStreamTiles = 64;  // the most tiles that one stream_planes call takes

// A row's score is twice its ones among `planes`, plus its count of zero bits.
struct PlaneQuery {
  const uint32_t* planes;  // plane number * kTileWords; the padding names plane n_planes, all zero
  uint32_t n_planes;
  uint32_t invert;                   // 0 to pass scores above the limit, ~0 to pass the others
  uint32_t limit_zeros[kMaxLevels];  // ~0 where the limit has a zero bit
};

// One tile's scores as bit planes, lowest first, and the rows that passed.
struct alignas(64) TileScores {
  uint64_t levels[kMaxLevels][kTileWords];
  uint64_t passed[kTileWords];
};

struct PlaneScan {
  const uint64_t* words;  // the first tile; planes n_bits and up hold each row's count of zeros
  size_t stride;          // words from a plane to the next
  size_t n_bits, n_planes, n_levels;
  const uint64_t* eligible;  // one bit a row, from the first tile on
  // Called for each tile in which a row passed. It may tighten the query's limit.
  void (*report)(void* context, size_t query, size_t tile, TileScores& scores);
  void* context;
};

// The score widths that the plane kernels are compiled for.
constexpr size_t score_levels(size_t n_bits) {
  for (size_t levels : {7, 9, 11, 13})
    if (n_bits + n_bits / 2 + 1 < (size_t{1} << levels)) return levels;
  return kMaxLevels;
}

// ---- Byte blocks: byte j of 64 rows side by side, scored through a table for each nibble ----

constexpr size_t kBlockRows = 64;
constexpr size_t kShortCodeBytes = 16;  // a code this short has one saturating 8-bit sum
constexpr size_t kTableGroup = 8;       // a longer one has a sum for every this many bytes
constexpr size_t kLeastReportRows = 16;

struct TableQuery {
  // For each code byte, 16 entries for its low nibble and 16 for its high one; none above 127.
  const uint8_t* tables;
  uint16_t limit;  // rows pass at or below this sum
};

struct TableScan {
  const uint8_t* blocks;
  size_t n_blocks, code_bytes;
};

// Bit i says that row `first_row + i` passed. A report covers at least kLeastReportRows rows.
struct TableReport {
  uint64_t passed;
  uint32_t first_row, query;
};

// ---- Sketches: 32 bits of each row in a bucket, which rule most of them out ----

constexpr size_t kSketchPadding = 16;  // sketches may be read this far past a range
constexpr size_t kSketchRoom = 1024;

struct SketchRange {
  const uint32_t* sketches;
  const uint32_t* rows;
  uint32_t size;
  uint32_t sketch, limit;  // rows pass if their sketch is within `limit` bits of `sketch`
};

// ---- Lists: integer products choose them, and tables estimate distances to their rows ----

constexpr size_t kCentroidGroup = 64;
constexpr size_t kLookupGroup = 4;  // code bytes whose entries must sum to at most 255

// out[r][c] = biases[c] + scales[c] * row_scales[r] * (starts[c] + row r . column c)
// The values are int16, or else bytes: unsigned and below 128 in the rows, signed in the columns.
struct IntegerProduct {
  const void* rows;
  const float* row_scales;
  size_t n_rows, row_bytes;  // a multiple of 4 bytes
  const void* columns;       // for each kCentroidGroup columns and each 4 bytes, each column's 4
  const int32_t* starts;
  const float* scales;
  const float* biases;
  size_t n_columns;  // a multiple of kCentroidGroup
  float* out;
};

// A point's offset from a centre, and the steps to cut it into. All but the first two arrays are
// padded with zeros to a multiple of kPanelUnit values. An axis without bits has no steps.
struct OffsetCoding {
  const float *point, *centroid;
  size_t n_axes;
  const float *inverse_spreads, *per_step, *half_counts, *steps;
  float n_coded;
  int32_t* numbers;  // out: each axis's step
  float* decoded;    // out: the middles of those steps
};

struct OffsetSums {
  float whole_square, coded_square, along_decoded;
};

// A slot's estimate is its visit's distance + its constant + its factor * (start + step * the sum
// of its table entries) - its excess * excess_bonus. Those within the limit are appended to
// `estimates`, each tagged with its place in the list + the first tags of its visit and its scan.
struct alignas(64) ListQuery {
  const uint8_t* tables = nullptr;
  float step = 0, start = 0, excess_bonus = 0, limit = 0;
  uint32_t size = 0, room = 0, wanted = 0;
  float* estimates = nullptr;
  uint32_t* tags = nullptr;
};

struct ListProbe {
  uint32_t query;
  float distance;
  uint32_t first_tag;
};

// One list, as InvertedLists lays it out.
struct ListScan {
  const uint8_t* codes;
  const float* constants;
  const float* factors;
  const float* excesses;  // may be null if no query has an excess_bonus
  const uint32_t* rows;
  size_t n_slots, code_bytes, first_tag;
  const uint64_t* eligible;  // by row; null if every row is
  ptrdiff_t next_first;      // the slots to be scanned next, relative to these, for prefetching
  size_t next_size;
  const ListProbe* visits_end;
  ListQuery* queries;                // whose tables are adjacent
  void (*shrink)(ListQuery& query);  // called when a query has more hits than `room`
};

constexpr size_t kMaxFewValues = 64;

// ---- Float rows ----

constexpr size_t kPanelUnit = 16;   // a panel's width is a multiple of this
constexpr size_t kPanelWidth = 64;  // and at most this

// out[i][j] = start[j] + the sum over d of op(rows[i][d], panel[d][j])
struct PanelProduct {
  const float* rows;
  size_t row_stride, n_rows, dim;
  const float* panel;
  size_t width;
  const float* start;
  float* out;
  size_t out_stride;
};

enum class Scalar : uint8_t { kFloat32, kFloat16, kUint8 };
constexpr size_t kScalarKinds = 3;

// A stored row, whose values are raw * scale + offset.
struct StoredRow {
  const void* raw;
  float scale, offset;
};

constexpr float kLeastExponent = -80;  // below this, exp gives denormals, which are slow
constexpr float kLargestAngle = 8192;

// Some of a store's dense rows. `scales` and `offsets` may be null.
struct ChosenRows {
  const void* raw;
  const float *scales, *offsets;
  const uint32_t* rows;
  size_t n;
};

// A sum over a row and a query. Both forms round alike.
struct Reduction {
  float (*one)(StoredRow row, size_t dim, const float* query);
  void (*each)(ChosenRows chosen, size_t dim, const float* query, float* out);
};

struct RowKernels {
  void (*decode)(StoredRow row, size_t dim, float* out);
  Reduction dot, squared_distance, l1_distance;
};

struct Kernels {
  const char* name;
  // Many queries against one tile, whose planes are adjacent and followed by a zero plane.
  void (*scan_tile)(const PlaneScan& scan, const PlaneQuery* queries, size_t n_queries);
  // One query against up to kStreamTiles tiles in place, reading only the planes that it names.
  void (*stream_planes)(const PlaneScan& scan, const PlaneQuery& query, size_t n_tiles);
  // Returns the end of its reports. `out` needs room for every row to pass, and one more.
  TableReport* (*scan_tables)(TableScan scan, const TableQuery* queries, size_t n_queries,
                              TableReport* out);
  // Transposes kTileWords matrices of 64 x 64 bits, whose rows are interleaved.
  void (*transpose_squares)(uint64_t* words);
  // Adds each row's ones in 64 planes of a tile to a count that is held as kMaxLevels planes.
  void (*add_planes_to_count)(const uint64_t* planes, uint64_t* count);
  // out[i] = the ones in row-major code i.
  void (*count_ones)(const uint8_t* codes, size_t n, size_t code_bytes, uint32_t* out);
  // out[i] = the bits in which row-major code rows[i] differs from the query.
  void (*hamming_rows)(const uint8_t* query, const uint8_t* codes, size_t code_bytes,
                       const uint32_t* rows, size_t n, uint32_t* out);
  // Writes up to kSketchRoom passing rows, and returns how many ranges it finished. The one that
  // it stopped in is cut to what is left.
  size_t (*filter_sketches)(SketchRange* ranges, size_t n_ranges, uint32_t* out, size_t& n_out);
  void (*byte_dots)(IntegerProduct product);
  void (*short_dots)(IntegerProduct product);
  OffsetSums (*code_offset)(const OffsetCoding& coding);
  // For each 4 terms, 16 entries: the sum of the terms at the entry's set bits, less the least sum.
  void (*fill_tables)(const float* terms, size_t n_bits, uint8_t* tables);
  void (*scan_list)(ListScan scan, const ListProbe* visits, size_t n_visits);
  // out[i] = the least of values i, i + kCentroidGroup and so on; n is a multiple of that.
  void (*lane_minima)(const float* values, size_t n, float* out);
  // From here to `partition`, they read and write whole vectors.
  size_t (*count_at_most)(const float* values, size_t n, float limit);
  size_t (*keep_at_most)(const float* values, const uint32_t* tags, size_t n, float limit,
                         float* kept_values, uint32_t* kept_tags);
  size_t (*find_at_most)(const float* values, size_t n, float limit, uint32_t* positions);
  // The largest of 16 values that has at most `nth` smaller ones.
  float (*nth_of_sixteen)(const float* values, size_t nth);
  // Of up to kMaxFewValues. If any are equal, it returns false and changes nothing.
  bool (*sort_few)(float* values, uint32_t* tags, size_t n);
  // Moves those at or below the pivot to the front, and counts them. `scratch` holds 2n + 32.
  size_t (*partition)(float* values, uint32_t* tags, size_t n, float pivot, uint32_t* scratch);
  void (*panel_dots)(const PanelProduct& product);
  void (*panel_squared_distances)(const PanelProduct& product);
  void (*panel_l1_distances)(const PanelProduct& product);
  // out[i] = rows[i] - centre
  void (*subtract)(const float* rows, size_t n, size_t dim, const float* centre, float* out);
  // These three work in place, on a multiple of kPanelUnit values. The first is exp(-rate * value),
  // with the exponent kept from kLeastExponent to 0. Cosines take |value| <= kLargestAngle.
  void (*decays)(float* values, size_t n, float rate);
  void (*tanhs)(float* values, size_t n);
  void (*cosines)(float* values, size_t n);
  // Whether every |value| <= limit; NaN fails.
  bool (*all_within)(const float* values, size_t n, float limit);
  // The bits `value > 0` in np.packbits order. Rows are padded to kPanelUnit values.
  void (*pack_signs)(const float* values, size_t stride, size_t n, size_t n_bits, uint8_t* out);
  // Within each byte, for formats that pack the low bit first.
  void (*reverse_bits)(uint8_t* bytes, size_t n);
  RowKernels rows[kScalarKinds];
};

// The sets that this CPU can run, fastest first.
std::span<const Kernels* const> supported_kernels();

// The set named by BITKIN_SIMD, or else the fastest. Throws if that name cannot run here.
const Kernels& kernels();

}  // namespace bitkin
