#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "cache/file_system.h"

namespace simmer::cache {

/// Writes a file that appears whole or not at all. Failures throw std::system_error.
class Draft {
 public:
  Draft(FileSystem& file_system, std::filesystem::path target);
  /// Leaves nothing behind unless it was published.
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void add(std::string_view bytes);
  /// Replaces any file of the target's name.
  void publish();

 private:
  FileSystem& file_system_;
  std::filesystem::path target_;
  std::filesystem::path path_;  // empty once published
  std::string unwritten_;
};

}  // namespace simmer::cache
