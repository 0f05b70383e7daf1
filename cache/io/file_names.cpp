#include "cache/io/file_names.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdint>
#include <random>
#include <string>
#include <string_view>

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecordExtension = ".jsonl";
constexpr const char* kTemporaryExtension = ".draft";
constexpr std::size_t kRandomDigits = 20;
constexpr std::size_t kDigestDigits = 40;

std::string new_stem() {
  std::random_device source;
  const std::uint64_t number = std::uniform_int_distribution<std::uint64_t>()(source);
  return fmt::format("{:0{}}-{}", number, kRandomDigits, ::getpid());
}

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool has_own_stem(const fs::path& file) {
  const std::string stem = file.stem();
  return stem.find('-') == kRandomDigits && is_number(stem.substr(0, kRandomDigits)) &&
         is_number(stem.substr(kRandomDigits + 1));
}

}  // namespace

fs::path new_record_file(const fs::path& folder) {
  return folder / (new_stem() + kRecordExtension);
}

bool is_own_record_file(const fs::path& file) { return is_record_file(file) && has_own_stem(file); }

bool is_record_file(const fs::path& file) { return file.extension() == kRecordExtension; }

fs::path new_temporary_file(const fs::path& folder) {
  return folder / (new_stem() + kTemporaryExtension);
}

bool is_temporary_file(const fs::path& file) {
  return file.extension() == kTemporaryExtension && has_own_stem(file);
}

fs::path kernel_folder(const fs::path& cache) {
  return cache / fmt::format("kernels-{}", ::geteuid());
}

bool is_kernel_file(const fs::path& file) {
  const std::string name = file.filename();
  return is_temporary_file(file) ||
         (name.size() == kDigestDigits &&
          name.find_first_not_of("0123456789abcdef") == std::string::npos);
}

}  // namespace simmer::cache
