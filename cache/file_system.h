#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

namespace simmer::cache {

/// All of the cache's file access. Tests override it to inject faults.
///
/// Holds no state and keeps no file open between calls. Failures throw std::system_error.
class FileSystem {
 public:
  /// Returns whether to go on reading.
  using ChunkHandler = std::function<bool(std::string_view)>;

  virtual ~FileSystem() = default;

  /// The files of a folder that end in `extension`, sorted; or `location` itself if it is a file.
  virtual std::vector<std::filesystem::path> list(const std::filesystem::path& location,
                                                  std::string_view extension);

  /// Hands over a regular file's bytes, piece by piece.
  virtual void read(const std::filesystem::path& file, const ChunkHandler& on_chunk);

  /// Creates the file and its folders if need be. A failure may leave part of `bytes` behind.
  virtual void append(const std::filesystem::path& file, std::string_view bytes);
};

}  // namespace simmer::cache
