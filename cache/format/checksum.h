#pragma once

#include <string>
#include <string_view>

namespace simmer::cache {

/// The CRC-32 of zlib and PNG, as eight lower-case hexadecimal digits.
std::string checksum(std::string_view bytes);

}  // namespace simmer::cache
