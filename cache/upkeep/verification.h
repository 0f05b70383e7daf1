#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <ostream>
#include <span>
#include <string>

#include "cache/io/file_system.h"
#include "cache/record.h"

namespace simmer::cache {

struct Verification {
  std::map<std::string, std::size_t> sound;  // by kind_of()
  std::size_t stale = 0;
  std::size_t damaged = 0;
  std::size_t unreadable = 0;  // files and folders
};

/// Why the record cannot serve; empty if it can.
using WhyStale = std::function<std::string(const Record&)>;

/// Reads every line of the locations, and prints a line for each that is damaged or stale.
Verification verify(FileSystem& file_system, std::span<const std::filesystem::path> locations,
                    const WhyStale& why_stale, std::ostream& out);

}  // namespace simmer::cache
