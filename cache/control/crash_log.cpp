#include "cache/control/crash_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>

#include "cache/text.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

// A note is the case, a line "SCORE SUSPECT" for each suspect, and perhaps kFailure.
constexpr std::string_view kExtension = ".note";
constexpr std::string_view kFailure = "the device failed";
constexpr std::size_t kLongestNote = 1 << 16;
/// By then a quarantine stands in the records, and any other strike was an accident.
constexpr std::chrono::days kLifetime{30};

}  // namespace

CrashLog::CrashLog(const fs::path& cache, std::function<void(const std::string&)> on_trouble,
                   std::shared_ptr<FileSystem> file_system)
    : folder_(cache.empty() ? cache : cache / "trials"),
      on_trouble_(std::move(on_trouble)),
      file_system_(std::move(file_system)) {}

void CrashLog::load() {
  if (std::exchange(is_loaded_, true) || folder_.empty()) {
    return;
  }
  try {
    for (const FileInfo& file : file_system_->list(folder_)) {
      if (file.path.extension() == kExtension) {
        load_note(file);
      }
    }
  } catch (const std::system_error& error) {
    if (!is_missing(error) && !has_code(error, std::errc::not_a_directory)) {
      on_trouble_(unusable_text(folder_.parent_path(), cause_of(error)));
    }
  }
}

void CrashLog::load_note(const FileInfo& note) try {
  const fs::path& file = note.path;
  if (note.written >= started_) {
    return;  // another rank is at work
  }
  if (note.written < started_ - kLifetime) {
    remove_if_possible(file);
    return;
  }
  std::string text;
  file_system_->read(file, 0, [&](std::string_view chunk) {
    text += chunk;
    return text.size() <= kLongestNote;
  });
  Strike strike{.file = file, .saw_failure = text.ends_with(std::string(kFailure) + "\n")};
  std::istringstream lines(text);
  std::getline(lines, strike.case_text);
  for (std::string suspect; lines >> strike.score >> std::ws && std::getline(lines, suspect);) {
    strike.score = std::clamp(strike.score, 0, kQuarantineScore) + (strike.saw_failure ? 1 : 0);
    strikes_.emplace(suspect, strike);
  }
} catch (const std::system_error&) {
  return;  // its writer has just taken it back
}

bool CrashLog::exists(const fs::path& note) try {
  return !file_system_->list(note).empty();
} catch (const std::system_error&) {
  return false;
}

void CrashLog::remove_if_possible(const fs::path& note) try {
  file_system_->remove(note);
} catch (const std::system_error&) {
  return;
}

bool CrashLog::has_strikes() {
  load();
  return !strikes_.empty();
}

int CrashLog::score_of(const std::string& suspect) {
  load();
  int score = 0;
  const auto [first, last] = strikes_.equal_range(suspect);
  for (auto entry = first; entry != last; ++entry) {
    // A note that has gone since was a living process's.
    if (entry->second.score > score && exists(entry->second.file)) {
      score = entry->second.score;
    }
  }
  return score;
}

bool CrashLog::is_quarantined(const std::string& suspect) {
  return score_of(suspect) >= kQuarantineScore;
}

bool CrashLog::quarantines_any_starting_with(const std::string& prefix) {
  load();
  for (auto entry = strikes_.lower_bound(prefix);
       entry != strikes_.end() && entry->first.starts_with(prefix); ++entry) {
    if (entry->second.score >= kQuarantineScore && exists(entry->second.file)) {
      return true;
    }
  }
  return false;
}

bool CrashLog::write(const Note& note, const std::string& text, bool is_new) try {
  if (is_new) {
    file_system_->create(note);
  }
  file_system_->append(note, text);
  return true;
} catch (const std::system_error& error) {
  remove_if_possible(note);
  on_trouble_(unusable_text(std::exchange(folder_, {}).parent_path(), cause_of(error)));
  return false;
}

CrashLog::Note CrashLog::open(std::span<const std::string> suspects, const std::string& case_text) {
  if (folder_.empty() || suspects.empty()) {
    return {};
  }
  const int weight = suspects.size() == 1 ? 2 : 1;
  std::string text = case_text + "\n";
  for (const std::string& suspect : suspects) {
    text += fmt::format("{} {}\n", score_of(suspect) + weight, suspect);
  }
  std::random_device random;
  const Note note = folder_ / fmt::format("{}-{}{}", random(), random(), kExtension);
  return write(note, text, /*is_new=*/true) ? note : Note();
}

void CrashLog::close(const Note& note, Ending ending) {
  if (note.empty()) {
    return;
  }
  if (ending == Ending::kDeviceFailed) {
    write(note, std::string(kFailure) + "\n", /*is_new=*/false);
  } else {
    remove_if_possible(note);
  }
}

void CrashLog::clear(const std::string& suspect, const std::string& case_text) {
  load();
  auto [entry, last] = strikes_.equal_range(suspect);
  while (entry != last) {
    if (entry->second.saw_failure && entry->second.case_text != case_text) {
      ++entry;
    } else {
      remove_if_possible(entry->second.file);
      entry = strikes_.erase(entry);
    }
  }
}

}  // namespace simmer::cache
