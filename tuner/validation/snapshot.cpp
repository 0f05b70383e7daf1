#include "tuner/validation/snapshot.h"

#include <c10/util/ScopeExit.h>

#include <thread>

#include "tuner/clock.h"
#include "tuner/log.h"

namespace simmer::tuner {

Snapshot::Snapshot(CaseState& state, TrialContext& context)
    : state_(state),
      context_(context),
      shadow_(state.c),
      copied_(context.processor().make_marker()) {
  context.finish();  // or the poison could land after the job's copy
  state.wanted_snapshot = this;
}

Snapshot::~Snapshot() {
  if (state_.wanted_snapshot.exchange(nullptr) == this) {
    return;
  }
  while (progress_ == Progress::kAsked) {
    std::this_thread::yield();
  }
  try {
    copied_->hold_stream();  // the memory must not be reused before the job has written it
  } catch (const std::exception& error) {
    log::debug(log::summary(error));
  }
}

void Snapshot::offer(CaseState& state, const Processor& processor, const Call& call) {
  if (processor.is_capturing()) {
    return;
  }
  Snapshot* const snapshot = state.wanted_snapshot.exchange(nullptr);
  if (snapshot == nullptr) {
    return;
  }
  Progress progress = Progress::kFailed;
  const auto report = c10::make_scope_exit([&] { snapshot->progress_ = progress; });
  Operands& operands = snapshot->shadow_.operands();
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (const TensorSpec& spec = state.c.inputs[i]; spec.defined()) {
      processor.copy(operands.inputs[i].mutable_data_ptr(), call.inputs[i]->const_data_ptr(),
                     spec.span() * spec.element_size());
    }
  }
  operands.scalars.assign(call.scalars.begin(), call.scalars.end());
  snapshot->copied_->place();
  progress = Progress::kCopied;
}

Shadow* Snapshot::await(double timeout_us) {
  constexpr double kLongestQueueUs = 10 * kSecond;
  const bool arrived = context_.await([&] { return progress_ != Progress::kAsked; }, timeout_us) &&
                       progress_ == Progress::kCopied &&
                       context_.await([&] { return copied_->is_reached(); }, kLongestQueueUs);
  return arrived ? &shadow_ : nullptr;
}

}  // namespace simmer::tuner
