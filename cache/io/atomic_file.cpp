#include "cache/io/atomic_file.h"

#include <utility>

#include "cache/io/file_names.h"

namespace simmer::cache {

AtomicFile::AtomicFile(FileSystem& file_system, std::filesystem::path target)
    : file_system_(file_system),
      target_(std::move(target)),
      path_(new_temporary_file(target_.parent_path())) {
  file_system_.create(path_);
}

AtomicFile::~AtomicFile() {
  try {
    if (!path_.empty()) {
      file_system_.remove(path_);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): compaction deletes it later
  }
}

void AtomicFile::add(std::string_view bytes) {
  constexpr std::size_t kBytesPerWrite = std::size_t{4} << 20;
  unwritten_ += bytes;
  if (unwritten_.size() >= kBytesPerWrite) {
    file_system_.append(path_, std::exchange(unwritten_, {}));
  }
}

void AtomicFile::publish() {
  file_system_.append(path_, unwritten_);
  file_system_.sync(path_);
  file_system_.rename(path_, target_);
  path_.clear();
}

}  // namespace simmer::cache
