// The recorder's dealings with the tuner: which chains the job has, and which of them have a plan.

#include <utility>

#include "runtime/fusion/exposure.h"
#include "runtime/fusion/recorder.h"
#include "tuner/stats/log.h"
#include "tuner/trial/search.h"

namespace simmer::fusion {
namespace {

/// The same kernel on a case that leaves a trial room beside the job, if the op has one.
std::shared_ptr<const chain::Anchor> shrunk(chain::Anchor anchor) {
  constexpr std::int64_t kMostElements = 1 << 26;
  while (anchor.layout().numel() > kMostElements &&
         anchor.implementation->transfers(anchor.configuration)) {
    auto smaller = tuner::smaller_case(anchor.c);
    if (!smaller) {
      break;
    }
    anchor.c = std::move(*smaller);
  }
  anchor.c.exact = false;
  return std::make_shared<const chain::Anchor>(std::move(anchor));
}

}  // namespace

std::vector<std::shared_ptr<tuner::CaseState>> Recorder::states() {
  {
    const Exposure::Trusted serving;
    report_endings();
  }
  const std::scoped_lock reporting(report_mutex_);
  const Lock lock(*this);
  std::vector<std::shared_ptr<tuner::CaseState>> states;
  for (const Chain* chain : tree_.chains()) {
    if (chain->state) {
      states.push_back(chain->state);
    }
  }
  return states;
}

void Recorder::report_endings() {
  const std::unique_lock reporting(report_mutex_, std::try_to_lock);
  if (!reporting) {
    return;
  }
  {
    const Lock lock(*this);
    reported_.clear();
    reported_.swap(endings_);
    has_endings_.store(false, std::memory_order_relaxed);
  }
  for (const Ending& ending : reported_) {
    try {
      report(ending);
    } catch (const std::exception& error) {
      tuner_.counters().report_trouble("a chain goes op by op: " + log::summary(error));
    }
  }
}

void Recorder::report(const Ending& ending) {
  const auto& [chain, server, held, elements] = ending;
  if (server != nullptr) {
    const tuner::ChoiceHistory::Entry& entry = server->state->choices.newest();
    counts_->unvalidated.add_alone(entry.validated ? 0 : held);
    tuner_.counters().fused_calls.add_alone(held);
    if (server == chain && held == std::ssize(chain->program.nodes)) {
      const std::int64_t saved_ns = static_cast<std::int64_t>(
          static_cast<double>(entry.choice.saving_ns) * elements / chain->case_elements);
      counts_->saved_ns.add_alone(saved_ns);
      chain->state->replaced_calls.add_alone();
      chain->state->saved_ns.add_alone(saved_ns);
    } else {
      update_plan(*server);
    }
  }
  if (chain != nullptr && !std::exchange(chain->was_offered, true)) {
    admit(*chain);
  }
  if (chain == nullptr || !chain->state) {
    return;
  }
  if (tuner::Tuner::needs_callback(*chain->state)) {
    tuner_.on_call(*chain->state, {});
  }
  chain->state->activity.calls.add_alone();
  chain->state->scale.store(static_cast<double>(elements) / chain->case_elements,
                            std::memory_order_relaxed);
  if (chain->state->pending && !chain->state->is_recurring()) {
    sampler_.note_news();
  }
  update_plan(*chain);
}

void Recorder::admit(Chain& chain) {
  chain::Program program = chain.program;
  if (program.anchor) {
    program.anchor = shrunk(*program.anchor);
  }
  // A chain that reads nothing or leaves nothing has no case.
  Case c = chain::representative_of(program, chain.device, chain.elements);
  if (c.op->accepts(c) && chain::program_in(c) == program) {
    chain.case_elements = c10::multiply_integers(chain::loop_sizes(c));
    chain.state = tuner_.admit(std::move(c), {});
  }
}

/// Every plan of a chain is exact, so no call needs the choice of an earlier epoch.
void Recorder::update_plan(Chain& chain) {
  const tuner::ChoiceHistory::Entry& entry = chain.state->choices.newest();
  const bool serves =
      entry.choice.plan && !entry.withdrawn &&
      tuner_.allows(*chain.state, entry.choice.candidate, tuner::ChoiceHistory::latest_epoch());
  const auto* plan =
      serves ? static_cast<const chain::ChainPlan*>(entry.choice.plan.get()) : nullptr;
  if (const auto& anchor = chain.program.anchor;
      plan != nullptr && anchor && plan->anchor_kind() != anchor->kind) {
    plan = nullptr;  // the smaller case has another kernel
  }
  if (plan != chain.plan) {
    const Lock lock(*this);
    tree_.set_plan(chain, plan);
    begins_a_chain_[chain.program.nodes.front().function - functions_] = true;
  }
}

}  // namespace simmer::fusion
