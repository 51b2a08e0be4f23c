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
constexpr size_t kPlaneGroup = 8;    // a query's plane numbers are padded to a multiple of this
constexpr size_t kStreamTiles = 64;  // the maximum that one stream_planes call takes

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

// Returns the bits in a score, rounded up to a width that the plane kernels are compiled for.
constexpr size_t score_levels(size_t n_bits) {
  for (size_t levels : {7, 9, 11, 13})
    if (n_bits + n_bits / 2 + 1 < (size_t{1} << levels)) return levels;
  return kMaxLevels;
}

// ---- Byte blocks: byte j of 64 rows side by side, with a lookup table for each nibble ----

constexpr size_t kBlockRows = 64;
constexpr size_t kShortCodeBytes = 16;  // a code this short has one saturating 8-bit sum
constexpr size_t kBytesPerSum = 8;      // a longer one has a sum for every this many bytes
constexpr size_t kMinReportRows = 16;

struct BlockQuery {
  // For each code byte, 16 entries for its low nibble and 16 for its high one; none above 127.
  const uint8_t* lookup_tables;
  uint16_t limit;  // rows pass at or below this sum
};

struct BlockScan {
  const uint8_t* blocks;
  size_t n_blocks, code_bytes;
};

// Bit i says that row `first_row + i` passed. A report covers at least kMinReportRows rows.
struct BlockReport {
  uint64_t passed;
  uint32_t first_row, query;
};

// ---- Inverted lists of codes: byte blocks whose last may be narrower ----

// With `by_code`, each BlockQuery holds a code in place of its lookup tables, and sums are Hamming
// distances.
struct CodeListScan {
  const uint8_t* codes;
  size_t n_rows, code_bytes;
  bool by_code;
  const uint8_t* next_codes;  // of the rows to be scanned next, for prefetching
  size_t n_next_rows;
};

struct CodeListReport {
  uint16_t sums[2][kBlockRows / 2];  // of the block's even rows, and of its odd rows
  BlockReport rows;
};

// out[q][c] = biases[c] + scales[c] * (starts[q] + step * (2 * high plane's sum + low plane's sum))
// Blocks of high and low planes alternate. Centroid c of a block is its row c % 16 * 4 + c / 16.
struct CentroidPlaneScan {
  const uint8_t* planes;
  size_t n_centroids, code_bytes;  // whole blocks of centroids
  bool by_code;
  const BlockQuery* queries;
  size_t n_queries;
  float step;
  const float *starts, *scales, *biases;
  float* out;
};

// ---- Additive codes: each byte names a codeword, and has a lookup table of its own ----

constexpr size_t kCodewords = 256;

constexpr float kMaxTableCost = 1e30f;  // a query far beyond the training set's rows may overflow

// Byte blocks, whose last may be narrower. Each BlockQuery has kCodewords entries for each byte,
// and sums saturate at 255.
struct TableScan {
  const uint8_t* codes;
  size_t n_rows, code_bytes;
  const uint8_t* ahead;  // as many codes from here on are prefetched
};

// With cross[c] the sum of products[j][c] over the earlier bytes,
// out[c] = error + own[c] + cross[c] + penalty * (excess + cross[c] - offsets[c])^2
struct BeamStep {
  const float* const* products;
  size_t n_earlier;
  const float *own, *offsets;
  float error, excess, penalty;
};

// ---- Short codes: four bits a feature ----

constexpr size_t kNibbleUnit = 64;  // a code's bytes are a multiple of this

// ---- Multi-index sketches: 32 bits for each row of a bucket, which rule most rows out ----

constexpr size_t kSketchPadding = 16;  // sketches may be read this far past a range
constexpr size_t kSketchRoom = 1024;

struct SketchRange {
  const uint32_t* sketches;
  const uint32_t* rows;
  uint32_t size;
  uint32_t sketch, limit;  // rows pass if their sketch is within `limit` bits of `sketch`
};

// ---- IVF: integer products score the centroids, and lookup tables estimate distances ----

constexpr size_t kCentroidGroup = 64;
constexpr size_t kLookupGroup = 4;  // code bytes whose entries must sum to at most 255

// out[r][c] = biases[c] + scales[c] * row_scales[r] * (starts[c] + row r . column c)
// The values are int16, or else bytes: unsigned and below 128 in the rows, signed in the columns.
struct IntegerProduct {
  const void* rows;
  const float* row_scales;
  size_t n_rows, row_bytes;  // a multiple of 4 bytes
  const void* columns;       // in groups of kCentroidGroup, interleaved 4 bytes at a time
  const int32_t* starts;
  const float* scales;
  const float* biases;
  size_t n_columns;  // a multiple of kCentroidGroup
  float* out;
};

// The arrays for quantizing a point's residual from a centroid. All but the first two are padded
// with zeros to a multiple of kPanelUnit values. An axis without bits has no steps.
struct ResidualCoding {
  const float *point, *centroid;
  size_t n_axes;
  const float *inverse_spreads, *per_step, *half_counts, *steps;
  float n_coded;
  int32_t* numbers;  // out: each axis's step
  float* decoded;    // out: the middles of those steps
};

// The residual's squared length on all axes and on those with bits, and its product with `decoded`.
struct ResidualSums {
  float whole_square, coded_square, along_decoded;
};

// One query's state in the scan of inverted lists. A slot's estimate is
//
//   probe.distance + constant + factor * (start + step * lookup sum) - excess * excess_bonus
//
// Estimates within `limit` are appended to `estimates`. Each one's tag is its place in the inverted
// list, plus the first_tag of its ListProbe and that of its ListScan.
struct alignas(64) ListQuery {
  const uint8_t* lookup_tables = nullptr;
  float step = 0, start = 0, excess_bonus = 0, limit = 0;
  uint32_t size = 0, room = 0, wanted = 0;
  float* estimates = nullptr;
  uint32_t* tags = nullptr;
};

// One query's probe of one inverted list. `distance` is the query's score for the centroid.
struct ListProbe {
  uint32_t query;
  float distance;
  uint32_t first_tag;
};

// One inverted list of one segment, as InvertedLists lays it out.
struct ListScan {
  const uint8_t* codes;
  const float* constants;
  const float* factors;
  const float* excesses;  // may be null if they are all 0, or no query has an excess_bonus
  const uint32_t* rows;
  size_t n_slots, code_bytes, first_tag;
  const uint64_t* eligible;  // one bit a row; null if every row is eligible
  ptrdiff_t next_first;      // the slots to be scanned next, relative to these, for prefetching
  size_t next_size;
  const float* next_excesses;  // null if they will not be read
  const ListProbe* probes_end;
  ListQuery* queries;                // their lookup tables are adjacent in memory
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

// Where a StoredRow's parts are, so that all of them can be prefetched.
struct RowAddress {
  const void* raw;
  const float *scale, *offset;
};

constexpr float kMinExponent = -80;  // below this, exp gives denormals, which are slow
constexpr float kMaxAngle = 8192;

// Some of a store's dense rows. `scales` and `offsets` may be null.
struct ChosenRows {
  const void* raw;
  const float *scales, *offsets;
  const uint32_t* rows;
  size_t n;
};

// A sum over the values of a row and a query, for one row or for several. All forms round alike.
struct Reduction {
  float (*one)(StoredRow row, size_t dim, const float* query);
  void (*each)(ChosenRows chosen, size_t dim, const float* query, float* out);
  // For rows that are scattered in memory. While it reads rows[i], it prefetches rows[i + lead].
  void (*scattered)(const RowAddress* rows, size_t n, size_t lead, size_t dim, const float* query,
                    float* out);
};

struct RowKernels {
  void (*decode)(StoredRow row, size_t dim, float* out);
  Reduction dot, squared_distance, l1_distance;
};

struct Kernels {
  const char* name;
  // Scans one tile for many queries. Its planes are adjacent, and followed by a zero plane.
  void (*scan_tile)(const PlaneScan& scan, const PlaneQuery* queries, size_t n_queries);
  // Scans up to kStreamTiles tiles in place for one query, reading only the planes that it names.
  void (*stream_planes)(const PlaneScan& scan, const PlaneQuery& query, size_t n_tiles);
  // Returns the end of its reports. `out` needs room for every row to pass, and one more.
  BlockReport* (*scan_blocks)(BlockScan scan, const BlockQuery* queries, size_t n_queries,
                              BlockReport* out);
  // Returns the end of its reports. `out` needs room for every block to pass, and one more.
  CodeListReport* (*scan_code_list)(CodeListScan scan, const BlockQuery* queries, size_t n_queries,
                                    CodeListReport* out);
  void (*score_centroid_planes)(const CentroidPlaneScan& scan);
  // As scan_blocks. A report may also have bits set for rows beyond the last.
  BlockReport* (*scan_tables)(TableScan scan, const BlockQuery* queries, size_t n_queries,
                              BlockReport* out);
  // Caps the costs at kMaxTableCost, and subtracts from each table its lowest.
  void (*lower_tables)(float* costs, size_t n_tables);
  // Writes each cost times `scale`, rounded down, up to 255.
  void (*round_tables)(const float* costs, size_t n_tables, float scale, uint8_t* out);
  void (*extend_beam)(const BeamStep& step, float* out);
  // Transposes kTileWords matrices of 64 x 64 bits, whose rows are interleaved.
  void (*transpose_squares)(uint64_t* words);
  // Adds each row's ones in 64 planes of a tile to a count that is held as kMaxLevels planes.
  void (*add_planes_to_count)(const uint64_t* planes, uint64_t* count);
  // out[i] = the ones in row-major code i.
  void (*count_ones)(const uint8_t* codes, size_t n, size_t code_bytes, uint32_t* out);
  // out[i] = the bits in which row-major code rows[i] differs from the query.
  void (*hamming_rows)(const uint8_t* query, const uint8_t* codes, size_t code_bytes,
                       const uint32_t* rows, size_t n, uint32_t* out);
  // out[i] = the sum of terms[(a - b) mod 16] over the nibbles of the query and of row-major code
  // rows[i]. No term is above 127.
  void (*nibble_distances)(const uint8_t* query, const uint8_t* codes, size_t code_bytes,
                           const uint8_t* terms, const uint32_t* rows, size_t n, float* out);
  // Writes up to kSketchRoom passing rows, and returns how many ranges it finished. The one that
  // it stopped in is cut to what is left.
  size_t (*filter_sketches)(SketchRange* ranges, size_t n_ranges, uint32_t* out, size_t& n_out);
  void (*byte_dots)(IntegerProduct product);
  void (*short_dots)(IntegerProduct product);
  // As short_dots, but with each value of the columns in a signed byte.
  void (*short_byte_dots)(IntegerProduct product);
  ResidualSums (*quantize_residual)(const ResidualCoding& coding);
  // Writes 16 entries for each 4 terms. An entry is the sum of the terms at its set bits, minus the
  // smallest such sum.
  void (*fill_lookup_tables)(const float* terms, size_t n_bits, uint8_t* lookup_tables);
  void (*scan_list)(ListScan scan, const ListProbe* probes, size_t n_probes);
  // out[i] = the minimum of values i, i + kCentroidGroup and so on; n is a multiple of that.
  void (*lane_minima)(const float* values, size_t n, float* out);
  // The kernels from here to `partition` read and write whole vectors, so their arrays need
  // padding.
  size_t (*count_at_or_below)(const float* values, size_t n, float limit);
  size_t (*keep_at_or_below)(const float* values, const uint32_t* tags, size_t n, float limit,
                             float* kept_values, uint32_t* kept_tags);
  size_t (*find_at_or_below)(const float* values, size_t n, float limit, uint32_t* positions);
  // Returns the largest of 16 values that has at most `nth` smaller ones.
  float (*nth_of_sixteen)(const float* values, size_t nth);
  // Sorts up to kMaxFewValues values. If any are equal, it returns false and changes nothing.
  bool (*sort_few)(float* values, uint32_t* tags, size_t n);
  // Moves the values at or below the pivot to the front, and counts them. `scratch` holds 2n + 32.
  size_t (*partition)(float* values, uint32_t* tags, size_t n, float pivot, uint32_t* scratch);
  void (*panel_dots)(const PanelProduct& product);
  void (*panel_squared_distances)(const PanelProduct& product);
  void (*panel_l1_distances)(const PanelProduct& product);
  // out[i] = rows[i] - centre
  void (*subtract)(const float* rows, size_t n, size_t dim, const float* centre, float* out);
  // These three work in place, on a multiple of kPanelUnit values. The first is exp(-rate * value),
  // with the exponent kept from kMinExponent to 0. Cosines take |value| <= kMaxAngle.
  void (*decays)(float* values, size_t n, float rate);
  void (*tanhs)(float* values, size_t n);
  void (*cosines)(float* values, size_t n);
  // Returns whether every |value| <= limit; NaN fails.
  bool (*all_within)(const float* values, size_t n, float limit);
  // Packs the bits `value > 0` in np.packbits order. Rows are padded to kPanelUnit values.
  void (*pack_signs)(const float* values, size_t stride, size_t n, size_t n_bits, uint8_t* out);
  // Reverses the bits within each byte, for formats that pack the low bit first.
  void (*reverse_bits)(uint8_t* bytes, size_t n);
  RowKernels rows[kScalarKinds];
};

// Returns the kernel sets that this CPU can run, fastest first.
std::span<const Kernels* const> supported_kernels();

// Returns the set named by BITKIN_SIMD, or else the fastest. Throws if that name cannot run here.
const Kernels& kernels();

}  // namespace bitkin
