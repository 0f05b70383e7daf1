#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tuner/tuner.h"
#include "tuner/validation/shadow.h"

namespace simmer::runtime {

/// A case, with a copy of the operands of its first call.
struct Sample {
  Sample(Case description, const Call& call);
  Sample(const Sample&) = delete;
  Sample& operator=(const Sample&) = delete;

  const Case c;
  tuner::Shadow data;
  c10::Stream stream;  // on which the copy was made
};

/// Keeps a sample of each case that is called. Thread-safe.
class Recorder {
 public:
  void note(const Op& op, const Call& call);
  /// Ends the recording.
  std::vector<std::unique_ptr<Sample>> take();

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Sample>> samples_;
  bool has_ended_ = false;
};

struct Examined {
  tuner::TrialEntry contender;
  std::string objection;  // why it was not tried
};

/// Validates the op's implementations for the sample's device, or only the named one, each in its
/// default and in its winning configuration. If `timed`, stock comes first and those that pass are
/// timed. Waits for the worker; changes no choice and stores nothing.
std::vector<Examined> examine(tuner::Tuner& tuner, const Sample& sample, bool timed,
                              const std::string& only);

}  // namespace simmer::runtime
