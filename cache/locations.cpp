#include "cache/locations.h"

#include <cctype>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <optional>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "cache/environment.h"
#include "cache/text.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

constexpr double kLeastLimitBytes = 1024;

fs::path writable_location() {
  if (const fs::path chosen = typed_path(value_of(Option::kCacheDir)); !chosen.empty()) {
    const bool lacks_home =
        *chosen.begin() == "~" || *chosen.begin() == "$HOME" || *chosen.begin() == "${HOME}";
    return lacks_home ? fs::path() : anchored(chosen);
  }
  // The XDG specification says to ignore a relative path.
  if (const fs::path caches = typed_path(std::getenv("XDG_CACHE_HOME")); caches.is_absolute()) {
    return caches / "simmer";
  }
  if (const fs::path home = unquoted(std::getenv("HOME")); home.is_absolute()) {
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
  for (const char prefix : kSizePrefixes) {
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
  for (const fs::path& entry : typed_paths(value_of(Option::kCachePath))) {
    locations.read_only.push_back(anchored(entry));
  }
  if (const std::string limit(unquoted(value_of(Option::kCacheLimit))); !limit.empty()) {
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
