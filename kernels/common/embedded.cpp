#include "kernels/common/embedded.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <stdexcept>

namespace simmer::kernels {
namespace {

constexpr SourceFile kDeviceFiles[]{
#include "device_files.inc"
};

/// Each folder with its hash.
constexpr SourceFile kSourceHashes[]{
#include "source_hashes.inc"
};

SourceFile find_by_path(std::span<const SourceFile> table, std::string_view path) {
  const auto found = std::ranges::find_if(
      table, [&](const SourceFile& entry) { return path.ends_with(entry.name); });
  if (found == table.end()) {
    throw std::logic_error(fmt::format("Simmer was built without {}", path));
  }
  return *found;
}

void add_headers(std::string_view text, std::vector<SourceFile>& found) {
  for (const SourceFile& file : kDeviceFiles) {
    if (text.find(fmt::format("#include \"{}\"", file.name)) != std::string_view::npos &&
        std::ranges::count(found, file.name, &SourceFile::name) == 0) {
      found.push_back(file);
      add_headers(file.text, found);
    }
  }
}

}  // namespace

SourceFile embedded(std::string_view path) { return find_by_path(kDeviceFiles, path); }

std::vector<SourceFile> headers_of(std::string_view text) {
  std::vector<SourceFile> found;
  add_headers(text, found);
  return found;
}

std::string source_hash(std::string_view path) {
  return find_by_path(kSourceHashes, path.substr(0, path.rfind('/'))).text;
}

}  // namespace simmer::kernels
