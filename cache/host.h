#pragma once

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <string>

/// Where and when, as the cache's files give them.
namespace simmer::cache {

inline std::string host_name() {
  std::array<char, 65> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

inline std::int64_t ms_since_1970() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

}  // namespace simmer::cache
