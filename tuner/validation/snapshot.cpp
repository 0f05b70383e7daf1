#include "tuner/validation/snapshot.h"

#include "tuner/stats/log.h"

namespace simmer::tuner {

Snapshot::Snapshot(CaseState& state, TrialContext& context)
    : state_(state),
      context_(context),
      shadow_(state.c),
      copied_(context.processor().make_marker()) {
  context.finish();  // or the poison could land after the job's copy
  state.snapshots.post(*this);
}

Snapshot::~Snapshot() {
  state_.snapshots.withdraw();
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
  state.snapshots.answer([&](Snapshot& snapshot) {
    Operands& operands = snapshot.shadow_.operands();
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (const TensorSpec& spec = state.c.inputs[i]; spec.defined()) {
        processor.copy(operands.inputs[i].mutable_data_ptr(), call.inputs[i]->const_data_ptr(),
                       spec.span() * spec.element_size());
      }
    }
    operands.scalars.assign(call.scalars.begin(), call.scalars.end());
    snapshot.copied_->place();
    snapshot.is_filled_ = true;
  });
}

Shadow* Snapshot::await(double timeout_us) {
  if (!context_.await([&] { return state_.snapshots.is_answered(); }, timeout_us) || !is_filled_) {
    return nullptr;
  }
  context_.await(*copied_);
  return &shadow_;
}

}  // namespace simmer::tuner
