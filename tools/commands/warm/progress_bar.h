#pragma once

#include <chrono>
#include <cstddef>
#include <string>

namespace simmer::warm {

/// On standard error: a bar on a terminal, and a line for each step anywhere else. Not thread-safe.
class ProgressBar {
 public:
  /// With a `prefix`, other processes share the terminal, so there is no bar.
  ProgressBar(std::size_t steps, std::string prefix);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Without a `result`, only a bar shows the step.
  void advance(const std::string& result);
  /// A line that stays.
  void note(const std::string& text);

 private:
  void draw() const;

  std::size_t steps_;
  std::string prefix_;
  bool has_bar_;
  std::size_t done_ = 0;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace simmer::warm
