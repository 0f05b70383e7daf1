#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "cache/io/file_system.h"

namespace simmer::cache {

/// What an operator has told the jobs of a cache. Each order is an empty file in its `orders`
/// folder, so one listing reads them all and two operators never undo each other's.
struct Orders {
  static constexpr std::string_view kOff = "off";

  /// Whether `text` has the form OP=IMPLEMENTATION, and can be the name of a file.
  static bool is_ban(std::string_view text);

  // These throw what the file system does. `order` is kOff or a ban, and may already be as asked.
  static Orders read(FileSystem& files, const std::filesystem::path& cache);
  static void give(FileSystem& files, const std::filesystem::path& cache, std::string_view order);
  static void lift(FileSystem& files, const std::filesystem::path& cache, std::string_view order);

  /// For example "off, mm=padded is banned".
  std::string text() const;

  bool operator==(const Orders&) const = default;

  bool is_off = false;
  std::set<std::string> bans;
};

}  // namespace simmer::cache
