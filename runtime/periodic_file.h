#pragma once

#include <functional>
#include <memory>

#include "tuner/device/clock.h"

namespace simmer::runtime {

/// Keeps a file current while the job runs, so that a job which is killed leaves it behind. It has
/// a thread of its own, which sleeps in between, and a write that hangs holds up nothing else.
/// Thread-safe.
class PeriodicFile {
 public:
  /// Must own what it uses, or use only what outlives the static destructors. Must not throw.
  using Write = std::function<void()>;
  /// Takes the job's state without touching a file. Returns null if there is no news.
  using Compose = std::function<Write()>;

  struct Pace {
    /// The gaps double from the first to the longest.
    double first_us = 500 * tuner::kMillisecond;
    double longest_us = 10 * tuner::kSecond;
  };

  PeriodicFile();
  ~PeriodicFile() { finish(nullptr, 0); }
  PeriodicFile(const PeriodicFile&) = delete;
  PeriodicFile& operator=(const PeriodicFile&) = delete;

  /// At most once. Throws if the thread cannot be started.
  void start(Compose compose, Pace pace);
  /// Has `last` follow the write in progress, and composes nothing more. False if the writes have
  /// then taken longer than `patience_us`.
  bool finish(Write last, double patience_us);

 private:
  struct Shared;

  const std::shared_ptr<Shared> shared_;
};

}  // namespace simmer::runtime
