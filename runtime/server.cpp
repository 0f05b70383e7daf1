#include "runtime/server.h"

#include <ATen/Context.h>
#include <c10/cuda/CUDAGuard.h>

#include "references/bypass.h"
#include "tuner/log.h"

namespace simmer::runtime {

tuner::CaseState* Server::state_of(Caller& caller, const Op& op, const Call& call) {
  const bool deterministic = at::globalContext().deterministicAlgorithms();
  CaseKey key;
  if (!key.build(op, call, deterministic ? 1 : 0)) {
    return nullptr;
  }
  if (tuner::CaseState* const known = caller.memo.find(key, key.hash())) {
    return known;
  }
  try {
    auto entry =
        memo_.find_or_admit(key, [&] { return tuner_.admit(Case::of(op, call), deterministic); });
    tuner::CaseState* const state = entry->state.get();
    caller.memo.remember(std::move(entry));
    return state;
  } catch (const std::exception& error) {
    tuner_.report_trouble("stock serves " + op.name() + ": " + log::summary(error));
    return nullptr;
  }
}

bool Server::serve(Caller& caller, const Op& op, const Call& call, Outputs& outputs) {
  tuner::Counters& counters = tuner_.counters();
  const tuner::Epoch epoch = caller.timeline->epoch();
  tuner::CaseState* const state = state_of(caller, op, call);
  if (state == nullptr) {
    counters.served_by(tuner::Evidence::kNone).add();
    return false;
  }
  state->activity.calls.add();
  tuner_.attend(*state, call);

  const tuner::ChoiceHistory::Entry& entry = state->choices.at(epoch);
  counters.served_by(entry.choice.evidence).add();
  return entry.choice.plan && !entry.withdrawn.load(std::memory_order_relaxed) &&
         run(*state, entry, call, outputs);
}

bool Server::run(const tuner::CaseState& state, const tuner::ChoiceHistory::Entry& entry,
                 const Call& call, Outputs& outputs) try {
  const bool validated = entry.validated.load(std::memory_order_relaxed);
  // A prediction that is still to be validated could never be withdrawn from a captured graph.
  if (!validated && !state.repeatable && entry.choice.evidence == tuner::Evidence::kPredicted &&
      state.site.processor().is_capturing()) {
    return false;
  }
  const c10::Device device = state.c.device;
  const c10::cuda::OptionalCUDAGuard guard(device.is_cuda() ? std::optional(device) : std::nullopt);
  const Bypass bypass;
  TorchMemory memory(device);
  outputs = entry.choice.plan->run(call, memory);

  tuner::Counters& counters = tuner_.counters();
  counters.replaced_calls.add();
  counters.saved_ns.add(entry.choice.saving_ns);
  if (!validated) {
    counters.unvalidated_calls.add();
  }
  return true;
} catch (const std::exception& error) {
  // For good: each failed allocation makes torch empty its cache, which would cost every step.
  entry.withdrawn = true;
  const bool lacks_memory = dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr;
  const std::string message = "stock serves " + state.c.op->name() + " " + state.c.text() +
                              " in place of " + entry.choice.candidate.name() + ": " +
                              (lacks_memory ? "no room for its memory" : log::summary(error));
  if (lacks_memory && !state.repeatable) {
    log::info(message);
  } else {
    tuner_.report_trouble(message);
  }
  return false;
}

}  // namespace simmer::runtime
