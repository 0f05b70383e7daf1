#include "cache/locations.h"

#include <cctype>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefixes = "KMGT";
constexpr double kLeastLimitBytes = 1024;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// The job may change its working folder before the cache is read or written.
fs::path anchored(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return error ? path : absolute;
}

fs::path writable_location() {
  if (const fs::path chosen = variable("SIMMER_CACHE_DIR"); !chosen.empty()) {
    return anchored(chosen);
  }
  // The XDG specification says to ignore a relative path.
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "simmer";
  }
  if (const fs::path home = variable("HOME"); home.is_absolute()) {
    return home / ".cache" / "simmer";
  }
  return {};
}

/// A number and a unit, as in "512M", "1.5 GiB" or "100kb". A bare number might be meant as MiB.
std::optional<std::uint64_t> parse_limit(const std::string& given) {
  std::string text;
  for (const unsigned char letter : given) {
    if (std::isspace(letter) == 0) {
      text += static_cast<char>(std::toupper(letter));
    }
  }
  double bytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bytes);
  const std::string_view unit(end);
  if (error != std::errc()) {
    return std::nullopt;
  }
  for (const char prefix : kPrefixes) {
    bytes *= 1024;
    const std::string letter(1, prefix);
    if ((unit == letter || unit == letter + "B" || unit == letter + "IB") &&
        bytes >= kLeastLimitBytes && bytes < 0x1p63) {
      return static_cast<std::uint64_t>(bytes);
    }
  }
  return std::nullopt;
}

}  // namespace

Locations locations_from_environment() {
  Locations locations{.writable = writable_location()};
  std::istringstream entries(variable("SIMMER_CACHE_PATH"));
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (!entry.empty()) {
      locations.read_only.push_back(anchored(entry));
    }
  }
  if (const std::string limit = variable("SIMMER_CACHE_LIMIT"); !limit.empty()) {
    const std::optional<std::uint64_t> bytes = parse_limit(limit);
    // The default in place of a mistyped larger limit would evict records.
    locations.limit_bytes = bytes.value_or(std::numeric_limits<std::uint64_t>::max());
    if (!bytes) {
      locations.complaint = "SIMMER_CACHE_LIMIT=" + limit +
                            " is not valid; expected a size with a unit, such as 512M or 2G";
    }
  }
  return locations;
}

Locations frozen(Locations locations) {
  locations.frozen = std::exchange(locations.writable, {});
  return locations;
}

const fs::path& writable_folder(const Locations& locations) {
  if (!locations.complaint.empty()) {
    throw std::runtime_error(locations.complaint);
  }
  if (locations.writable.empty()) {
    throw std::runtime_error("there is no writable cache; set SIMMER_CACHE_DIR");
  }
  return locations.writable;
}

}  // namespace simmer::cache
