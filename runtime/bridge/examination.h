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
  /// `only` names the one op to record; empty for all.
  explicit Recorder(std::string only) : only_(std::move(only)) {}

  void note(const Op& op, const Call& call);
  /// Ends the recording.
  std::vector<std::unique_ptr<Sample>> take();

 private:
  const std::string only_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Sample>> samples_;
  bool has_ended_ = false;
};

struct Examination {
  bool validates = true;
  bool times = false;
  std::string only;  // an implementation; empty for all
};

/// Validates the op's implementations for the sample's device, each in its default and in its
/// winning configuration, and gives a row for each. If it times those that pass, stock comes first.
/// Waits for the worker; changes no choice and stores nothing.
c10::impl::GenericList examine(tuner::Tuner& tuner, const Sample& sample, const Examination& what);

}  // namespace simmer::runtime
