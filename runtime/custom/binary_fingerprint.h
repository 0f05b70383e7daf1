#pragma once

#include <string>
#include <string_view>

namespace simmer::runtime {

/// Changes with the program or library that holds `address`, and with the libraries that it links,
/// apart from torch's, Simmer's and the system's.
std::string binary_fingerprint(const void* address);

/// A short digest of any text.
std::string digest_of(std::string_view text);

}  // namespace simmer::runtime
