#include "cache/upkeep/verification.h"

#include "cache/io/scan.h"
#include "cache/text.h"

namespace simmer::cache {

Verification verify(FileSystem& file_system, std::span<const std::filesystem::path> locations,
                    const WhyStale& why_stale, std::ostream& out) {
  Verification result;
  const auto name = [&](std::size_t& count, const std::string& text) {
    ++count;
    out << printable(text) << '\n';
  };
  const Visitor visitor{
      [&](const Place& place, const Record& record) {
        if (const std::string why = why_stale(record); why.empty()) {
          ++result.sound[kind_of(record)];
        } else {
          name(result.stale,
               place.text() + ": stale: " + record.op + " " + record.case_text + ": " + why);
        }
      },
      [&](const Place& place, const std::string& cause) {
        name(result.damaged, place.text() + ": damaged: " + cause);
      },
      [&](const Place& place, std::string_view) {
        name(result.stale, place.text() + ": stale: " + why_newer_format_is_skipped());
      },
      [&](const std::filesystem::path& path, const std::string& cause) {
        name(result.unreadable, path.string() + ": unreadable: " + cause);
      }};
  for (const std::filesystem::path& location : locations) {
    scan_whole(file_system, location, visitor);
  }
  return result;
}

}  // namespace simmer::cache
