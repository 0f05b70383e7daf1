#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "cache/io/file_system.h"

namespace simmer::cache {

/// Writes a file that appears whole or not at all. Failures throw std::system_error.
class AtomicFile {
 public:
  AtomicFile(FileSystem& file_system, std::filesystem::path target);
  /// Leaves nothing behind unless it was published.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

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
