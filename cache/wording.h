#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "cache/record.h"

/// Pieces of the messages about caches.
namespace simmer::cache {

/// For example "NVIDIA H200 (132 SMs), torch 2.11.0".
std::string kind_of(const Record& record);

/// One indented line for each, with its count.
std::string tally_text(const std::map<std::string, std::size_t>& counts);

/// "1 record", "2 records".
std::string count_text(std::size_t count, const std::string& noun = "record");

/// For example "1.5 MiB".
std::string size_text(std::uint64_t bytes);

/// Whoever fails to reach the writable folder says just this, so that the user is warned once.
std::string unusable_text(const std::filesystem::path& cache, const std::string& cause);

std::string why_newer_format_is_skipped();

}  // namespace simmer::cache
