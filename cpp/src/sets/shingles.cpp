#include "bitkin/sets/shingles.h"

#include <cstring>

#include "bitkin/costs.h"
#include "bitkin/sets/hashing.h"

namespace bitkin {
namespace {

constexpr uint32_t kReplacement = 0xfffd, kCodePointMask = kStandsAlone - 1;
constexpr uint64_t kTopBits = 0x8080808080808080;
constexpr int64_t kBlockItems = 1 << 17;  // the bytes or members that a thread takes at a time

// Reads one code point beyond ASCII, and moves past it.
uint32_t decode(const uint8_t*& at, const uint8_t* end) {
  const int length = std::countl_one(*at);
  uint32_t point = *at++ & 0x7f >> length;
  if (length < 2 || length > 4) return kReplacement;
  for (int i = 1; i < length; ++i) {
    if (at == end || (*at & 0xc0) != 0x80) return kReplacement;
    point = point << 6 | (*at++ & 0x3f);
  }
  return point >= 0x80 && point < kCodePoints ? point : kReplacement;
}

template <class Callback>
void for_each_beyond_ascii(std::span<const uint8_t> text, Callback callback) {
  const uint8_t *at = text.data(), *const end = at + text.size();
  while (at != end) {
    uint64_t words[4];
    for (; size_t(end - at) >= sizeof words; at += sizeof words) {
      std::memcpy(words, at, sizeof words);
      if ((words[0] | words[1] | words[2] | words[3]) & kTopBits) break;
    }
    while (at != end && *at < 0x80) ++at;
    if (at != end) callback(decode(at, end));
  }
}

struct Scratch {
  Buffer<uint8_t> folded;
  Buffer<uint64_t> hashes;
  MemberTable seen;

  size_t max_size() const { return std::max({folded.size() / 4, hashes.size(), seen.n_slots()}); }
};

uint64_t load_word(const uint8_t* bytes) {
  uint64_t word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Writes the text with a zero byte for whatever parts words, and three bytes that are not zero for
// a letter beyond ASCII. Returns the end of what it wrote, which is at most three times as long.
uint8_t* fold(std::span<const uint8_t> text, const uint32_t* table, uint8_t* out) {
  using Sixteen = uint8_t __attribute__((vector_size(16)));
  for (const uint8_t *at = text.data(), *const end = at + text.size(); at != end;) {
    // ASCII's entries in the table follow from these comparisons.
    for (; end - at >= 16 && !((load_word(at) | load_word(at + 8)) & kTopBits);
         at += 16, out += 16) {
      Sixteen bytes;
      std::memcpy(&bytes, at, 16);
      const Sixteen lower = bytes | 0x20;
      bytes = (Sixteen(Sixteen(lower - 'a') < 26) & lower) |
              (Sixteen((Sixteen(bytes - '0') < 10) | (bytes == '_')) & bytes);
      std::memcpy(out, &bytes, 16);
    }
    for (const uint8_t* stop = at + std::min<ptrdiff_t>(16, end - at); at < stop;) {
      const uint32_t entry = table[*at < 0x80 ? *at++ : decode(at, end)],
                     point = entry & kCodePointMask;
      if (point < 0x80) {
        *out++ = uint8_t(point);
        continue;
      }
      if (entry & kStandsAlone) *out++ = 0;
      for (int shift = 0; shift < 21; shift += 7) *out++ = uint8_t(point >> shift | 0x80);
      if (entry & kStandsAlone) *out++ = 0;
    }
  }
  return out;
}

// Returns a bit for each of 64 bytes that is not zero.
uint64_t nonzero_bytes(const uint8_t* bytes) {
  uint64_t bits = 0;
  for (size_t i = 0; i < 8; ++i) {
    const uint64_t word = load_word(bytes + 8 * i);
    const uint64_t tops = (((word & ~kTopBits) + ~kTopBits) | word) & kTopBits;
    bits |= tops * 0x0002040810204081 >> 56 << 8 * i;  // the product gathers the tops in one byte
  }
  return bits;
}

// The word ends at a zero byte, and 16 bytes may be read past that.
uint64_t hash_word(const uint8_t* word) {
  // Returns a mask of the bytes before the first zero one.
  const auto before_zero = [](uint64_t bytes) {
    const uint64_t zeros = (bytes - (kTopBits >> 7)) & ~bytes & kTopBits;
    return ((zeros & -zeros) >> 7) - 1;
  };
  uint64_t hash = 0;
  // Few words need a second turn, so the branch is seldom mispredicted.
  for (uint64_t last = ~uint64_t{0}; last == ~uint64_t{0}; word += 16) {
    const uint64_t first = before_zero(load_word(word));
    last = before_zero(load_word(word + 8)) & -(first >> 63);
    hash = mix(hash + (load_word(word + 8) & last)) + (load_word(word) & first);
  }
  return hash;
}

// Both write a hash for each unit of the text, and return their number. `out` has room for 8 more
// than the text has bytes.
size_t hash_words(std::span<const uint8_t> text, const uint32_t* table, Scratch& scratch,
                  uint64_t* out) {
  uint8_t* const folded = scratch.folded.with_room(3 * text.size() + 128);
  uint8_t* const end = fold(text, table, folded);
  std::fill_n(end, 128, 0);
  size_t n = 0;
  uint64_t was_in_word = 0;
  for (size_t block = 0; block < size_t(end - folded); block += 64) {
    const uint64_t in_word = nonzero_bytes(folded + block);
    uint64_t starts = in_word & ~(in_word << 1 | std::exchange(was_in_word, in_word >> 63));
    do {  // eight at a time, since their number cannot be predicted
      for (size_t i = 0; i < 8; ++i, starts &= starts - 1) {
        out[n] = block + std::countr_zero(starts | uint64_t{1} << 63);
        n += starts != 0;
      }
    } while (starts);
  }
  for (size_t i = 0; i < n; ++i) out[i] = hash_word(folded + out[i]);
  return n;
}

size_t hash_characters(std::span<const uint8_t> text, const uint32_t* table, Scratch&,
                       uint64_t* out) {
  size_t n = 0;
  bool is_parted = true;
  for (const uint8_t *at = text.data(), *const end = at + text.size(); at != end;) {
    const uint32_t point = table[*at < 0x80 ? *at++ : decode(at, end)] & kCodePointMask;
    out[n] = point ? point : ' ';
    n += point || !is_parted;
    is_parted = !point;
  }
  return n - (n > 0 && is_parted);
}

// Replaces the units' hashes by those of their shingles, by a rolling polynomial. Fewer units than
// a shingle takes make one shingle.
size_t roll_shingles(uint64_t* hashes, size_t n, size_t ngram) {
  if (n == 0) return 0;
  for (size_t i = 0; i < n; ++i) hashes[i] = mix(hashes[i]);
  ngram = std::min(ngram, n);
  uint64_t shingle = 0, oldest_weight = 1;
  for (size_t i = 0; i < ngram; ++i) {
    shingle = shingle * kOddMultiplier + hashes[i];
    oldest_weight *= kOddMultiplier;
  }
  for (size_t i = 0; i + ngram < n; ++i) {
    const uint64_t change = hashes[i + ngram] - oldest_weight * hashes[i];
    hashes[i] = shingle;
    shingle = shingle * kOddMultiplier + change;
  }
  hashes[n - ngram] = shingle;
  return n - ngram + 1;
}

}  // namespace

std::vector<uint32_t> distinct_code_points(const Texts& texts) {
  std::vector<uint32_t> points;
  std::vector<bool> is_seen;
  for (size_t i = 0; i < texts.size(); ++i) {
    for_each_beyond_ascii(texts[i], [&](uint32_t point) {
      if (point >= is_seen.size()) is_seen.resize(2 * point);
      if (!is_seen[point]) points.push_back(point);
      is_seen[point] = true;
    });
  }
  return points;
}

std::vector<int64_t> texts_needing_context(const Texts& texts, const uint32_t* table) {
  std::vector<int64_t> numbers;
  for (size_t i = 0; i < texts.size(); ++i) {
    uint32_t flags = 0;
    for_each_beyond_ascii(texts[i], [&](uint32_t point) { flags |= table[point]; });
    if (flags & kNeedsContext) numbers.push_back(int64_t(i));
  }
  return numbers;
}

template <class MembersOf>
void SetBuilder::build(std::span<const int64_t> starts, MembersOf members_of, Job& job) {
  const size_t n_rows = starts.size() - 1;
  for (size_t row = 0; row < n_rows; ++row)
    if (row == 0 || starts[row] - starts[blocks_.back().first_row] >= kBlockItems)
      blocks_.emplace_back().first_row = row;
  const double work = costs::kShingleByte * double(starts.back() - starts.front());
  job.run(blocks_.size(), job.threads_for(work), [&](size_t number) {
    Block& block = blocks_[number];
    const size_t end = number + 1 < blocks_.size() ? blocks_[number + 1].first_row : n_rows;
    const Reused<Scratch> scratch;
    for (size_t row = block.first_row; row < end; ++row) {
      uint64_t* const hashes = scratch->hashes.with_room(size_t(starts[row + 1] - starts[row]) + 8);
      const size_t n = members_of(row, *scratch.operator->(), hashes);
      size_t n_distinct = 0;
      MemberTable& seen = scratch->seen;
      seen.reset(n);
      for (size_t i = 0; i < n; ++i) n_distinct += seen.insert(hashes[n_distinct] = hashes[i]);
      block.members.insert(block.members.end(), hashes, hashes + n_distinct);
      block.ends.push_back(block.members.size());
    }
  });
}

SetBuilder::SetBuilder(const Texts& texts, const Shingling& shingling, Job& job) {
  const auto hash_units = shingling.by_character ? hash_characters : hash_words;
  const auto shingles_of = [&](size_t row, Scratch& scratch, uint64_t* out) {
    return roll_shingles(out, hash_units(texts[row], shingling.table, scratch, out),
                         shingling.ngram);
  };
  build(texts.starts, shingles_of, job);
}

SetBuilder::SetBuilder(std::span<const int64_t> starts, const uint64_t* members, Job& job) {
  const auto members_of = [&](size_t row, Scratch&, uint64_t* out) {
    return size_t(std::copy(members + starts[row], members + starts[row + 1], out) - out);
  };
  build(starts, members_of, job);
}

size_t SetBuilder::n_members() const {
  size_t n = 0;
  for (const Block& block : blocks_) n += block.members.size();
  return n;
}

void SetBuilder::write(int64_t* starts, uint64_t* members, Job& job) const {
  starts[0] = 0;
  for (const Block& block : blocks_)
    for (size_t i = 0; i < block.ends.size(); ++i)
      starts[block.first_row + i + 1] = starts[block.first_row] + int64_t(block.ends[i]);
  job.run(blocks_.size(), job.threads_for(double(n_members())), [&](size_t number) {
    std::ranges::copy(blocks_[number].members, members + starts[blocks_[number].first_row]);
  });
}

}  // namespace bitkin
