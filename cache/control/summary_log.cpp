#include "cache/control/summary_log.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "cache/host.h"
#include "cache/io/atomic_file.h"
#include "cache/io/file_names.h"

namespace simmer::cache {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedSummary, program, host, process, parent, started, written,
                                   has_ended, speedup, uncertainty, text)

namespace {

constexpr const char* kSummaryExtension = ".summary";
constexpr std::size_t kLongestSummary = 1 << 16;

/// Not the whole command line, which may hold secrets, while others may read the cache.
std::string program_and_script() {
  std::string text = program_invocation_short_name;
  std::ifstream words("/proc/self/cmdline");
  for (std::string word; std::getline(words, word, '\0');) {
    if (word.ends_with(".py") && word.find_first_of(" =\n") == std::string::npos) {
      return text + " " + std::filesystem::path(word).filename().string();
    }
  }
  return text;
}

}  // namespace

SavedSummary SavedSummary::of_this_process() {
  return {.program = program_and_script(),
          .host = host_name(),
          .process = getpid(),
          .parent = getppid(),
          .started = ms_since_1970()};
}

void SummaryLog::save(SavedSummary summary) {
  summary.written = ms_since_1970();
  AtomicFile file(files_, folder_ / fmt::format("{}-{}-{}{}", summary.started, summary.host,
                                                summary.process, kSummaryExtension));
  file.add(nlohmann::json(summary).dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
  file.publish();
  if (!std::exchange(has_tidied_, true)) {
    remove_oldest();
  }
}

void SummaryLog::remove_oldest() const {
  std::vector<FileInfo> own = files_.list(folder_);
  std::erase_if(own, [](const FileInfo& file) {
    return file.path.extension() != kSummaryExtension && !is_temporary_file(file.path);
  });
  std::ranges::sort(own, std::greater{}, &FileInfo::written);
  for (const FileInfo& file : own | std::views::drop(kMostFiles)) {
    files_.remove(file.path);
  }
}

std::vector<SavedSummary> SummaryLog::load() const try {
  std::vector<SavedSummary> summaries;
  for (const FileInfo& file : files_.list(folder_)) {
    if (file.path.extension() != kSummaryExtension || file.bytes > kLongestSummary) {
      continue;
    }
    try {
      std::string bytes;
      files_.read(file.path, 0, [&](std::string_view chunk) {
        bytes += chunk;
        return bytes.size() <= kLongestSummary;
      });
      summaries.push_back(nlohmann::json::parse(bytes).get<SavedSummary>());
    } catch (const std::exception& error) {
      // It is damaged, another user's, or has just been removed.
      if (has_code(error, std::errc::timed_out)) {
        throw;
      }
    }
  }
  std::ranges::stable_sort(summaries, std::greater{}, &SavedSummary::written);
  return summaries;
} catch (const std::system_error& error) {
  if (!is_missing(error)) {
    throw;
  }
  return {};
}

}  // namespace simmer::cache
