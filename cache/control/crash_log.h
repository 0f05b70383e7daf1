#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cache/io/deadline.h"

namespace simmer::cache {

/// Notes on disk which candidates are being launched, so that later runs can tell one that keeps
/// killing its process. A note that is never taken back is a strike against its suspects.
///
/// A note carries the score that it would bring its suspects to, so that a thousand ranks which die
/// together count as one death. Not thread-safe. Never throws: trouble goes to `on_trouble`, once.
class CrashLog {
 public:
  /// Two deaths with a failed device and one suspect, or three that could be any `kill -9`.
  static constexpr int kQuarantineScore = 6;

  enum class Ending : std::uint8_t { kSurvived, kDeviceFailed };
  using Note = std::filesystem::path;  // empty if none was written

  /// With an empty `cache` it writes nothing, and quarantines nobody.
  CrashLog(const std::filesystem::path& cache, std::function<void(const std::string&)> on_trouble,
           std::shared_ptr<FileSystem> file_system = with_deadline());

  /// Before the launch. Suspects and `case_text` are single lines.
  Note open(std::span<const std::string> suspects, const std::string& case_text);
  void close(const Note& note, Ending ending);

  /// Of any suspect. The first question reads the notes of earlier runs.
  bool has_strikes();
  int score_of(const std::string& suspect);
  bool is_quarantined(const std::string& suspect);
  bool quarantines_any_starting_with(const std::string& prefix);
  /// Removes the suspect's strikes, after a whole trial in which it ran. One with a failed device
  /// goes only if that trial was of the same case.
  void clear(const std::string& suspect, const std::string& case_text);

 private:
  struct Strike {
    std::filesystem::path file;
    std::string case_text;
    int score = 0;
    bool saw_failure = false;
  };

  void load();
  void load_note(const FileInfo& note);
  bool exists(const std::filesystem::path& note);
  void remove_if_possible(const std::filesystem::path& note);
  bool write(const Note& note, const std::string& text, bool is_new);

  std::filesystem::path folder_;
  std::function<void(const std::string&)> on_trouble_;
  std::shared_ptr<FileSystem> file_system_;
  const std::chrono::system_clock::time_point started_ = std::chrono::system_clock::now();
  bool is_loaded_ = false;
  std::multimap<std::string, Strike> strikes_;
};

}  // namespace simmer::cache
