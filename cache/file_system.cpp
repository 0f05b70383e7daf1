#include "cache/file_system.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kChunkBytes = std::size_t{64} * 1024;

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

}  // namespace

std::vector<fs::path> FileSystem::list(const fs::path& location, std::string_view extension) {
  if (fs::is_regular_file(location)) {
    return {location};
  }
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(location)) {
    // Reading a pipe or a device might never end.
    std::error_code vanished;
    if (entry.path().extension() == extension && entry.is_regular_file(vanished)) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

void FileSystem::read(const fs::path& file, const ChunkHandler& on_chunk) {
  const OpenFile input(file, O_RDONLY);
  std::vector<char> chunk(kChunkBytes);
  while (true) {
    const auto size = static_cast<std::size_t>(
        checked([&] { return ::read(input.descriptor(), chunk.data(), chunk.size()); }));
    if (size == 0 || !on_chunk({chunk.data(), size})) {
      return;
    }
  }
}

void FileSystem::append(const fs::path& file, std::string_view bytes) {
  fs::create_directories(file.parent_path());
  OpenFile output(file, O_WRONLY | O_CREAT | O_APPEND);
  while (!bytes.empty()) {
    bytes.remove_prefix(static_cast<std::size_t>(
        checked([&] { return ::write(output.descriptor(), bytes.data(), bytes.size()); })));
  }
  output.close();
}

}  // namespace simmer::cache
