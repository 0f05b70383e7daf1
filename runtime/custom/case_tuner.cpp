#include "runtime/custom/case_tuner.h"

#include <cstdlib>

#include "references/core/text.h"
#include "runtime/custom/case_settings.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {

CaseTuner::Message CaseTuner::answer(const Message& request) {
  using enum Message::Kind;
  if (request.kind == kReady) {
    return {kReady, processor_->identity().name};
  }
  try {
    const auto [line, calls_per_case] = split_once(request.text, '\n');
    Case c = parse_case(std::string(line), processor_->device());
    if (request.kind == kAdapt) {
      processor_->with_device([&] { c = as_met_here(c); });
    }
    apply_settings(c);
    return request.kind == kTune ? tune(c, std::stod(std::string(calls_per_case))) : check(c);
  } catch (const std::exception& error) {
    exit_if_device_failed();
    return {request.kind == kTune ? kFailed : kUnfit, log::summary(error)};
  }
}

CaseTuner::Message CaseTuner::check(const Case& c) {
  using enum Message::Kind;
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

CaseTuner::Message CaseTuner::tune(const Case& c, double calls_per_case) {
  // On a busy host, a slot may end before its launches do.
  constexpr int kAttempts = 5;
  for (int attempt = 1;; ++attempt) {
    try {
      const cache::Record record = tuner_.tune_now(c, calls_per_case);
      return {Message::Kind::kTuned, record.winner + ", " + log::number(record.speedup) + "x"};
    } catch (const tuner::Interrupted&) {
      if (attempt == kAttempts) {
        throw;
      }
    }
  }
}

/// After a fault, every CUDA call of the process fails.
void CaseTuner::exit_if_device_failed() const try {
  const auto marker = processor_->make_event();
  marker->place();
  marker->is_reached();
} catch (const std::exception&) {
  std::_Exit(kDeviceFailed);
}

}  // namespace simmer::runtime
