// The child of `simmer warm`, in which candidates run and may crash.

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

#include "tools/commands/bench/case_list.h"
#include "tools/commands/bench/case_settings.h"
#include "tools/commands/helper.h"
#include "tools/commands/warm/child.h"
#include "tools/commands/warm/warm.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"
#include "tuner/tuner.h"

namespace simmer::warm {
namespace {

using enum Message::Kind;

class CaseTuner {
 public:
  explicit CaseTuner(c10::Device device) : processor_(tuner::make_processor(device)) {}

  std::string device_name() const { return processor_->identity().name; }

  Message answer(const Message& request) {
    try {
      Case c = measure::parse_case(request.text, processor_->device());
      if (request.kind == kAdapt) {
        processor_->with_device([&] { c = helper::as_met_here(c); });
      }
      helper::apply_settings(c);
      return request.kind == kTune ? tune(c) : check(c);
    } catch (const std::exception& error) {
      exit_if_device_failed();
      return {request.kind == kTune ? kFailed : kUnfit, log::summary(error)};
    }
  }

 private:
  Message check(const Case& c) {
    const auto implementations = Registry::built_in().implementations(c);
    if (implementations.empty()) {
      return {kUnfit, "only stock can serve it here"};
    }
    bool is_known = false;
    tuner_.run_now(c.device, [&](tuner::DeviceState& state, tuner::TrialContext& /*context*/) {
      const auto past = state.records().find(c);
      is_known = past && past->covers(implementations);
    });
    return {is_known ? kKnown : kWanted, c.op->name() + " " + c.text()};
  }

  Message tune(const Case& c) {
    // On a busy host, a slot may end before its launches do.
    constexpr int kAttempts = 5;
    for (int attempt = 1;; ++attempt) {
      try {
        const cache::Record record = tuner_.tune_now(c);
        return {kTuned, record.winner + ", " + log::number(record.speedup) + "x"};
      } catch (const tuner::Interrupted&) {
        if (attempt == kAttempts) {
          throw;
        }
      }
    }
  }

  /// After a fault, every CUDA call of the process fails.
  void exit_if_device_failed() const try {
    const auto marker = processor_->make_event();
    marker->place();
    marker->is_reached();
  } catch (const std::exception&) {
    std::_Exit(Child::kDeviceFailed);
  }

  std::unique_ptr<tuner::Processor> processor_;
  tuner::Tuner tuner_{
      {}, Registry::built_in(), cache::locations_from_environment(), tuner::make_processor};
};

}  // namespace

int work(const Options& options) {
  const rlimit no_core_files{};
  ::setrlimit(RLIMIT_CORE, &no_core_files);
  const Channel channel(Channel::kChildsDescriptor);
  const tuner::QuietThread quiet;
  try {
    helper::keep_kernels();
    CaseTuner case_tuner(helper::device_of(options.device, Share::from_environment().local_rank));
    channel.send({kReady, case_tuner.device_name()});
    while (const std::optional<Message> request = channel.receive()) {
      // The limit is kept here, so that it also ends a child that hangs after its parent has gone.
      ::alarm(options.timeout_s);
      const Message answer = case_tuner.answer(*request);
      ::alarm(0);
      channel.send(answer);
    }
    return 0;
  } catch (const std::exception& error) {
    channel.send({kFailed, log::summary(error)});
    return 1;
  }
}

}  // namespace simmer::warm
