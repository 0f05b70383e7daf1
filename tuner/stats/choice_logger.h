#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/control/choice_log.h"
#include "tuner/choice/choice.h"

namespace simmer::tuner {

/// Keeps the log of a job's changes of choice. Any thread may note one, and the worker writes them.
class ChoiceLogger {
 public:
  /// With an empty `cache`, as in a frozen job, it writes nothing. `wake` must not throw.
  ChoiceLogger(const std::filesystem::path& cache, cache::FileSystem& files,
               std::function<void()> wake);

  /// Logs the newest choice, unless it changes nothing.
  void note_choice(const Case& c, const ChoiceHistory& choices);
  /// Logs that stock has taken over from an implementation that failed.
  void note_failure(const Case& c) { note(c, {}, "failure"); }
  void note_orders(const std::string& text) { add({.reason = text}); }
  void note_sample(bool is_on_stock) {
    add({.reason = is_on_stock ? "stock serves" : "Simmer serves", .topic = "sample"});
  }

  /// On the worker. Never throws for the files.
  void flush();

 private:
  void note(const Case& c, const Candidate& candidate, const char* reason);
  void add(cache::Change change);

  cache::FileSystem& files_;
  const std::function<void()> wake_;
  std::optional<cache::ChoiceLog> log_;
  std::mutex mutex_;
  std::vector<cache::Change> unwritten_;
};

}  // namespace simmer::tuner
