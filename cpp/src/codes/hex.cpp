#include "bitkin/codes/hex.h"

#include <algorithm>
#include <cstring>

namespace bitkin {
namespace {

using Text = uint8_t __attribute__((vector_size(16)));
using DigitPairs = uint16_t __attribute__((vector_size(16)));
using Bytes = uint8_t __attribute__((vector_size(8)));
constexpr size_t kDigits = sizeof(Text);

bool is_blank(uint8_t c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

// Decodes 16 hex digits, and marks in `bad` the characters that are not digits.
Bytes decode(const uint8_t* digits, Text& bad) {
  Text text;
  std::memcpy(&text, digits, kDigits);
  const auto is_letter = Text(Text((text | 0x20) - 'a') < 6);
  bad |= ~(is_letter | Text(Text(text - '0') < 10));
  const auto pairs = DigitPairs((text & 15) + (is_letter & 9));
  return __builtin_convertvector((pairs << 4 | pairs >> 8) & 255, Bytes);
}

}  // namespace

size_t decode_hex(std::span<const uint8_t> text, std::span<uint8_t> code) {
  while (!text.empty() && is_blank(text.back())) text = text.first(text.size() - 1);
  while (!text.empty() && is_blank(text.front())) text = text.subspan(1);
  if (text.size() >= 2 && text[0] == '0' && (text[1] | 0x20) == 'x') text = text.subspan(2);

  Text bad{};
  size_t n_left = text.size(), room = code.size();
  for (; n_left >= kDigits && room >= sizeof(Bytes); n_left -= kDigits, room -= sizeof(Bytes)) {
    const Bytes bytes = decode(&text[n_left - kDigits], bad);
    std::memcpy(&code[room - sizeof(Bytes)], &bytes, sizeof(Bytes));
  }
  while (n_left) {
    uint8_t padded[kDigits];
    const size_t n = std::min(n_left, kDigits), n_bytes = std::min(room, sizeof(Bytes));
    std::memset(padded, '0', kDigits);
    std::memcpy(padded + kDigits - n, &text[n_left -= n], n);
    const Bytes bytes = decode(padded, bad);
    room -= n_bytes;
    for (size_t i = 0; i < n_bytes; ++i) code[room + i] = bytes[sizeof(Bytes) - n_bytes + i];
  }
  std::fill_n(code.begin(), room, 0);
  uint64_t halves[2];
  std::memcpy(halves, &bad, sizeof(bad));
  return halves[0] | halves[1] ? 0 : text.size();
}

}  // namespace bitkin
