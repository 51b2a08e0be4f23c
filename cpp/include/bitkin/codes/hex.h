#pragma once

#include <cstdint>
#include <span>

namespace bitkin {

// Decodes hex digits of either case, less any blanks around them and a leading 0x, into the end of
// `code`, and zeroes the rest. Returns the number of digits, or 0 if the text is not hex. Digits
// that do not fit are counted, and leave `code` unspecified.
size_t decode_hex(std::span<const uint8_t> text, std::span<uint8_t> code);

}  // namespace bitkin
