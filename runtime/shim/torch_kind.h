#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

/// How the shim and the command choose a core. Like the shim, this needs only the C library.
namespace simmer::shim {

/// The major version of the CUDA runtime that the torch with this lib folder links. It is 0 for a
/// CPU-only torch, and -1 if the library names none. The process is no guide: it need not have
/// loaded the CUDA half of its torch, and another package may have loaded another runtime.
inline int cuda_of(const char* folder) {
  std::array<char, PATH_MAX + 16> path{};
  std::snprintf(path.data(), path.size(), "%s/libc10_cuda.so", folder);
  const int file = open(path.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    return 0;
  }
  const auto size = static_cast<std::size_t>(lseek(file, 0, SEEK_END));
  void* const bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (bytes == MAP_FAILED) {
    return -1;
  }
  std::array<char, 48> name{};  // LibTorch has had names such as libcudart-d0da41ae.so.12
  if (const auto* const found = static_cast<const char*>(memmem(bytes, size, "libcudart", 9))) {
    const auto left = static_cast<std::size_t>(static_cast<const char*>(bytes) + size - found);
    std::memcpy(name.data(), found, left < name.size() ? left : name.size() - 1);
  }
  munmap(bytes, size);
  const char* const suffix = std::strstr(name.data(), ".so.");
  return suffix == nullptr ? -1 : static_cast<int>(std::strtol(suffix + 4, nullptr, 10));
}

/// What a core is tied to.
struct TorchKind {
  using Text = std::array<char, 64>;

  /// The first core of an installation is in lib/, and any others are in such folders beside it.
  static constexpr const char* kFolderStart = "lib-torch";

  int major = 0;
  int minor = 0;
  int cuda = 0;  // as cuda_of() gives it

  bool operator==(const TorchKind&) const = default;

  /// All zero unless `name` is one that folder() gives.
  static TorchKind of_folder(const char* name) {
    const std::size_t start = std::strlen(kFolderStart);
    if (std::strncmp(name, kFolderStart, start) != 0) {
      return {};
    }
    const auto number_after = [](const char* text, const char* mark) {
      const char* const found = std::strstr(text, mark);
      return found == nullptr ? 0
                              : static_cast<int>(std::strtol(found + std::strlen(mark), {}, 10));
    };
    const TorchKind kind{number_after(name, kFolderStart), number_after(name, "."),
                         number_after(name, "-cu")};
    return std::strcmp(kind.folder().data(), name) == 0 ? kind : TorchKind{};
  }

  /// As in "lib-torch2.9-cu12".
  Text folder() const {
    Text name{};
    std::snprintf(name.data(), name.size(), cuda == 0 ? "%s%d.%d-cpu" : "%s%d.%d-cu%d",
                  kFolderStart, major, minor, cuda);
    return name;
  }

  /// As in "2.9 (CUDA 12)".
  Text text() const {
    Text words{};
    if (cuda > 0) {
      std::snprintf(words.data(), words.size(), "%d.%d (CUDA %d)", major, minor, cuda);
    } else {
      std::snprintf(words.data(), words.size(), "%d.%d (%s)", major, minor,
                    cuda == 0 ? "CPU only" : "an unknown CUDA");
    }
    return words;
  }

  bool is_too_old() const { return major < 2 || (major == 2 && minor < 9); }
};

}  // namespace simmer::shim
