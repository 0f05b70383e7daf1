#include "cache/io/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <optional>
#include <utility>

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kChunkBytes = std::size_t{1} << 20;

template <typename SystemCall>
auto checked(const SystemCall& call) {
  while (true) {
    if (const auto result = call(); result >= 0) {
      return result;
    }
    if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category());
    }
  }
}

class OpenFile {
 public:
  OpenFile(const fs::path& path, int flags)
      : descriptor_(checked([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); })) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (descriptor_ >= 0) {
      ::close(descriptor_);
    }
  }

  int descriptor() const { return descriptor_; }

  /// NFS sends the data, and reports a full disk, only now.
  void close() {
    if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) {
      throw std::system_error(errno, std::generic_category());
    }
  }

 private:
  int descriptor_;
};

std::chrono::system_clock::time_point time_of(const timespec& time) {
  return std::chrono::system_clock::from_time_t(time.tv_sec) +
         std::chrono::nanoseconds(time.tv_nsec);
}

/// Only of a regular file: reading a pipe or a device might never end.
std::optional<FileInfo> info_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return FileInfo{path, static_cast<std::uint64_t>(status.st_size), time_of(status.st_mtim),
                  std::max(time_of(status.st_atim), time_of(status.st_mtim))};
}

}  // namespace

std::vector<FileInfo> FileSystem::list(const fs::path& location) {
  if (const auto file = info_of(location)) {
    return {*file};
  }
  std::vector<FileInfo> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(location)) {
    if (auto file = info_of(entry.path())) {
      files.push_back(std::move(*file));
    }
  }
  std::ranges::sort(files, {}, &FileInfo::path);
  return files;
}

void FileSystem::read(const fs::path& file, std::uint64_t offset, const ChunkHandler& on_chunk) {
  const OpenFile input(file, O_RDONLY);
  const auto chunk = std::make_unique_for_overwrite<char[]>(kChunkBytes);
  while (true) {
    const auto size = static_cast<std::size_t>(checked([&] {
      return ::pread(input.descriptor(), chunk.get(), kChunkBytes, static_cast<off_t>(offset));
    }));
    if (size == 0 || !on_chunk({chunk.get(), size})) {
      return;
    }
    offset += size;
  }
}

void FileSystem::create(const fs::path& file) {
  if (file.has_parent_path()) {
    fs::create_directories(file.parent_path());
  }
  OpenFile(file, O_WRONLY | O_CREAT | O_EXCL).close();
}

void FileSystem::append(const fs::path& file, std::string_view bytes) {
  OpenFile output(file, O_WRONLY | O_APPEND);
  while (!bytes.empty()) {
    bytes.remove_prefix(static_cast<std::size_t>(
        checked([&] { return ::write(output.descriptor(), bytes.data(), bytes.size()); })));
  }
  output.close();
  // An NFS client answers from its cache of names until their folder is opened.
  if (const int folder = ::open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
      folder >= 0) {
    ::close(folder);
  }
  checked([&] { return ::access(file.c_str(), F_OK); });
}

void FileSystem::sync(const fs::path& file) {
  const OpenFile output(file, O_WRONLY);
  checked([&] { return ::fsync(output.descriptor()); });
}

void FileSystem::rename(const fs::path& file, const fs::path& to) { fs::rename(file, to); }

void FileSystem::remove(const fs::path& file) { fs::remove(file); }

bool FileSystem::is_private(const fs::path& folder, bool may_create) {
  if (may_create) {
    fs::create_directories(folder.parent_path());
    ::mkdir(folder.c_str(), S_IRWXU);
  }
  struct stat status{};
  return ::stat(folder.c_str(), &status) == 0 && status.st_uid == ::geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::string cause_of(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system != nullptr ? system->code().message() : error.what();
}

bool has_code(const std::exception& error, std::errc code) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system != nullptr && system->code() == code;
}

}  // namespace simmer::cache
