#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "tuner/tuner.h"

namespace simmer::runtime {

/// Tunes recorded cases in the child of `simmer warm`, which is the helper program or a Python.
class CaseTuner {
 public:
  /// The process's exit status once a fault has made its device useless.
  static constexpr int kDeviceFailed = 70;

  /// What passes between the supervisor and its child. A case is "OP CASE".
  struct Message {
    static constexpr std::size_t kLongestText = 1 << 15;

    enum class Kind : char {
      kReady,   // the child's first word, with its device's name
      kCheck,   // a case that was met on such a device; answered by one of the three below
      kAdapt,   // likewise, for one from another kind of device
      kWanted,  // the case, as it is met here
      kKnown,   // likewise, if a trial would add nothing
      kUnfit,   // why nothing could serve it
      kTune,    // a case, and on a second line its record's calls_per_case; answered as below
      kTuned,   // the speed-up and the winner
      kFailed,  // why; also in place of kReady
    };

    Kind kind;
    std::string text;
  };

  CaseTuner(tuner::Tuner& tuner, c10::Device device)
      : processor_(tuner::make_processor(device)), tuner_(tuner) {}

  /// To kReady, the answer is the child's first word.
  Message answer(const Message& request);

 private:
  Message check(const Case& c);
  Message tune(const Case& c, double calls_per_case);
  void exit_if_device_failed() const;

  std::unique_ptr<tuner::Processor> processor_;
  tuner::Tuner& tuner_;
};

}  // namespace simmer::runtime
