#include "bitkin/storage/sets.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace bitkin {

// A mapping would count every page that it touched, and its neighbours, as the process's memory.
std::span<const uint64_t> Sets::read(size_t row, Buffer<uint64_t>& scratch) const {
  if (file < 0) return {members + starts[row], size(row)};
  char* const out = reinterpret_cast<char*>(scratch.with_room(size(row)));
  for (size_t done = 0, n_bytes = 8 * size(row); done < n_bytes;) {
    const ssize_t n = pread(file, out + done, n_bytes - done, off_t(8 * starts[row] + done));
    if (n > 0)
      done += size_t(n);
    else if (n == 0 || errno != EINTR)
      throw std::system_error(n == 0 ? EIO : errno, std::generic_category(), "reading shingles");
  }
  return {scratch.data(), size(row)};
}

}  // namespace bitkin
