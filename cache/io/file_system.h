#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace simmer::cache {

struct FileInfo {
  std::filesystem::path path;
  std::uint64_t bytes = 0;
  std::chrono::system_clock::time_point written;
  std::chrono::system_clock::time_point used;  // read or written, as far as the system notes it
};

/// All of the cache's file access. Tests override it to inject faults.
///
/// Keeps no file open between calls. Failures throw std::system_error.
class FileSystem {
 public:
  /// Returns whether to go on reading.
  using ChunkHandler = std::function<bool(std::string_view)>;

  virtual ~FileSystem() = default;

  /// The regular files of a folder, sorted; or `location` itself if it is one.
  virtual std::vector<FileInfo> list(const std::filesystem::path& location);

  /// Hands over a regular file's bytes from `offset` on, piece by piece.
  virtual void read(const std::filesystem::path& file, std::uint64_t offset,
                    const ChunkHandler& on_chunk);

  /// Makes an empty file, and its folders if need be. Fails if the name is taken.
  virtual void create(const std::filesystem::path& file);

  /// Fails with ENOENT unless the file has this name both before and after the write. A failure may
  /// leave part of `bytes` behind.
  virtual void append(const std::filesystem::path& file, std::string_view bytes);

  /// Returns once the file's bytes would survive a power cut.
  virtual void sync(const std::filesystem::path& file);
  virtual void rename(const std::filesystem::path& file, const std::filesystem::path& to);
  /// A file that is already gone is no failure.
  virtual void remove(const std::filesystem::path& file);

  /// Whether the folder is this user's, and nobody else can write to it. With `may_create`, a
  /// missing one is made so.
  virtual bool is_private(const std::filesystem::path& folder, bool may_create);
};

/// For example "No space left on device".
std::string cause_of(const std::exception& error);
bool has_code(const std::exception& error, std::errc code);
inline bool is_missing(const std::exception& error) {
  return has_code(error, std::errc::no_such_file_or_directory);
}

}  // namespace simmer::cache
