#include "cache/wording.h"

#include <iomanip>
#include <sstream>

#include "cache/format/line.h"
#include "cache/printable.h"

namespace simmer::cache {

std::string kind_of(const Record& record) {
  const auto processors = static_cast<std::size_t>(record.gpu.processors);
  return record.gpu.name + " (" +
         count_text(processors, record.gpu.capability == 0 ? "thread" : "SM") + "), torch " +
         record.torch;
}

std::string tally_text(const std::map<std::string, std::size_t>& counts) {
  std::ostringstream text;
  for (const auto& [name, count] : counts) {
    text << std::setw(9) << count << "  " << printable(name) << '\n';
  }
  return text.str();
}

std::string count_text(std::size_t count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string size_text(std::uint64_t bytes) {
  constexpr std::string_view kPrefixes = "KMGT";
  double value = static_cast<double>(bytes) / 1024;
  std::size_t prefix = 0;
  for (; value >= 1024 && prefix + 1 < kPrefixes.size(); ++prefix) {
    value /= 1024;
  }
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << value << ' ' << kPrefixes[prefix] << "iB";
  return text.str();
}

std::string unusable_text(const std::filesystem::path& cache, const std::string& cause) {
  return "cannot use the cache " + cache.string() + " (" + cause +
         "); repair it, or set SIMMER_CACHE_DIR to a writable folder with room";
}

std::string why_newer_format_is_skipped() {
  return "its format is newer than " + std::to_string(kFormatVersion) + "; upgrade Simmer";
}

}  // namespace simmer::cache
