#include "runtime/fusion/recorder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/fusion/exposure.h"
#include "tuner/stats/log.h"

namespace simmer::fusion {
namespace {

constexpr std::size_t kMostClashes = 6;
/// Each op reports those before it, so only a thread that is slow to report lets them pile up.
constexpr std::size_t kMostEndings = 64;

struct ThreadState {
  bool has_lock = false;
  bool has_called_driver = false;
};

thread_local ThreadState this_thread;

}  // namespace

/// The driver's calls under it are the recorder's own.
class Recorder::Lock {
 public:
  explicit Lock(Recorder& recorder) : lock_(recorder.mutex_) { this_thread.has_lock = true; }
  ~Lock() { this_thread.has_lock = false; }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  std::scoped_lock<std::mutex> lock_;
};

Recorder::Recorder(Device& device, tuner::Tuner& tuner, std::function<void()> on_hold)
    : device_(device),
      tuner_(tuner),
      on_hold_(std::move(on_hold)),
      counts_(tuner.counters().lend_call_counts()) {
  endings_.reserve(kMostEndings);
  reported_.reserve(kMostEndings);
}

bool Recorder::is_serving() { return Exposure::Trusted::active(); }

void Recorder::serve(std::span<const Callee> callees, chain::Invocation* call,
                     c10::DispatchKey backend, c10::function_ref<void()> pass_on) {
  std::optional<Exposure::Trusted> serving(std::in_place);
  if (has_endings_.load(std::memory_order_relaxed)) {
    report_endings();
  }
  sampler_.note_op();
  const bool learns = sampler_.is_learning();
  const bool may_matter = call != nullptr && (learns || has_debt_.load(std::memory_order_relaxed) ||
                                              may_begin_a_chain(callees, *call));
  auto instruction = may_matter ? Instruction::of(callees, *call, backend) : std::nullopt;
  const bool is_awaited = instruction && may_hold(*instruction);
  const auto stream =
      instruction && (learns || is_awaited) ? device_.stream(instruction->device()) : std::nullopt;
  if (instruction && stream && is_awaited && hold(*instruction, *call, *stream)) {
    instruction->bump_versions();
    return;
  }
  if (!instruction || !stream || !learns) {
    if (!instruction && may_matter) {
      serving.reset();  // the op may consist of others that can be held
    } else if (run_thread_.load(std::memory_order_relaxed) == &this_thread) {
      const Lock lock(*this);
      end_run();
    }
    pass_on();
    return;
  }
  this_thread.has_called_driver = false;
  pass_on();
  // A chain is learned only from ops whose launches the gate has seen, which tests it all along.
  if (this_thread.has_called_driver && instruction->locate()) {
    observe(*instruction, *stream);
  } else {
    const Lock lock(*this);
    end_run();
  }
}

bool Recorder::may_begin_a_chain(std::span<const Callee> callees,
                                 const chain::Invocation& call) const {
  return std::ranges::any_of(callees, [&](const Callee& callee) {
    return callee.function->dtype == call.dtype &&
           begins_a_chain_[callee.function - functions_].load(std::memory_order_relaxed);
  });
}

bool Recorder::may_hold(const Instruction& instruction) {
  const Lock lock(*this);
  return !is_stopped_ && tree_.may_serve(plan_ != nullptr ? branch_ : nullptr, instruction);
}

bool Recorder::hold(Instruction& instruction, chain::Invocation& call, chain::Stream stream) {
  Attempt attempt =
      allocate(instruction, call) ? try_to_hold(instruction, stream, true) : Attempt::kRefused;
  for (std::vector<at::Tensor> clashing; attempt == Attempt::kClashed;) {
    const bool has_moved = clashing.size() < kMostClashes && move_result(call, clashing);
    attempt =
        instruction.locate() ? try_to_hold(instruction, stream, has_moved) : Attempt::kRefused;
  }
  if (attempt != Attempt::kHeld) {
    call.results.clear();
  }
  return attempt == Attempt::kHeld;
}

bool Recorder::allocate(Instruction& instruction, chain::Invocation& call) {
  const std::size_t lanes = instruction.makes_results() ? instruction.lanes() : 0;
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    const auto spec = instruction.result_spec(lane);
    if (!spec) {
      return false;
    }
    call.results.push_back(device_.allocate(*spec, instruction.device()));
  }
  return instruction.locate();
}

bool Recorder::move_result(chain::Invocation& call, std::vector<at::Tensor>& clashing) try {
  at::Tensor& result = call.results.front();
  if (!device_.has_room(result.device(), static_cast<std::int64_t>(result.nbytes()))) {
    return false;
  }
  clashing.push_back(
      std::exchange(result, device_.allocate(TensorSpec::of(result), result.device())));
  return true;
} catch (const c10::OutOfMemoryError&) {
  return false;
}

Run::Fit Recorder::continue_or_begin(const Instruction& instruction, chain::Stream stream,
                                     bool may_clash) {
  if (!run_.empty() && stream == stream_ && run_thread_ == &this_thread) {
    Run::Fit fit = run_.fit(instruction);
    if (fit.verdict == Run::Verdict::kJoins ||
        (fit.verdict == Run::Verdict::kClashes && may_clash)) {
      return fit;
    }
  }
  end_run();
  if (device_.is_capturing(stream)) {
    return {};
  }
  run_device_ = instruction.device();
  stream_ = stream;
  branch_ = &tree_.root(run_device_, std::reduce(instruction.elements.begin(),
                                                 instruction.elements.end(), std::int64_t{0}));
  return run_.fit(instruction);
}

Recorder::Attempt Recorder::try_to_hold(const Instruction& instruction, chain::Stream stream,
                                        bool may_clash) {
  const auto is_owned = [&](const Operand* operand) {
    return std::ranges::all_of(operand->tensors, [&](auto& one) { return device_.owns(one); });
  };
  {
    const Lock lock(*this);
    const Run::Fit fit = continue_or_begin(instruction, stream, may_clash);
    const bool is_all_held = run_.empty() || plan_ != nullptr;
    if (fit.verdict == Run::Verdict::kApart || !is_all_held || is_stopped_) {
      return Attempt::kRefused;
    }
    ChainTree::Branch* const next = branch_->after(fit.step);
    if (next == nullptr || next->server == nullptr) {
      return Attempt::kRefused;
    }
    if (fit.verdict == Run::Verdict::kClashes) {
      return Attempt::kClashed;
    }
    if (!std::ranges::all_of(fit.added, is_owned)) {
      return Attempt::kRefused;
    }
    run_.append(instruction, fit);
    branch_ = next;
    server_ = next->server;
    plan_ = server_->plan;
    ++holds_;
    run_thread_.store(&this_thread, std::memory_order_relaxed);
    has_debt_.store(true, std::memory_order_release);
    if (++held_ > 1) {
      return Attempt::kHeld;
    }
  }
  on_hold_();
  return Attempt::kHeld;
}

void Recorder::observe(const Instruction& instruction, chain::Stream stream) {
  const Lock lock(*this);
  launch_held();  // another thread's
  const Run::Fit fit = continue_or_begin(instruction, stream, true);
  if (fit.verdict != Run::Verdict::kApart) {
    run_.append(instruction, fit);
    const std::size_t known = tree_.branches();
    branch_ = branch_ != nullptr ? tree_.grow(*branch_, fit.step) : nullptr;
    if (tree_.branches() > known) {
      sampler_.note_news();
    }
    run_thread_.store(&this_thread, std::memory_order_relaxed);
  }
}

void Recorder::launch_held() noexcept {
  if (plan_ != nullptr) {
    const int error = std::exchange(plan_, nullptr)->launch(run_.launch(), stream_);
    error_ = error_ != 0 ? error_ : error;
    has_debt_.store(error_ != 0, std::memory_order_release);
  }
}

void Recorder::end_run() noexcept {
  if (run_.empty()) {
    return;
  }
  launch_held();
  // Unless it is learning, the recorder has followed the run only as far as it was held.
  if (branch_ != nullptr && sampler_.is_learning()) {
    tree_.note_end(*branch_, run_, run_device_);
  }
  Chain* const chain = branch_ != nullptr ? branch_->chain.get() : nullptr;
  if ((chain != nullptr || server_ != nullptr) && endings_.size() < kMostEndings) {
    endings_.push_back({chain, server_, held_, run_.elements()});
    has_endings_.store(true, std::memory_order_relaxed);
  }
  run_.clear();
  server_ = nullptr;
  held_ = 0;
  run_thread_.store(nullptr, std::memory_order_relaxed);
}

int Recorder::on_driver_call() noexcept {
  if (this_thread.has_lock) {
    return 0;
  }
  this_thread.has_called_driver = true;
  // What other threads do differs from step to step, and would teach chains that never come again.
  const bool ends_run =
      run_thread_.load(std::memory_order_relaxed) == &this_thread && !is_serving();
  if (!ends_run && !has_debt_.load(std::memory_order_acquire)) {
    return 0;
  }
  const Lock lock(*this);
  ends_run ? end_run() : launch_held();
  // The job has lost results, so it must not go on as if it had them.
  return error_;
}

bool Recorder::on_tick() noexcept {
  const Lock lock(*this);
  const bool is_active = std::exchange(holds_at_tick_, holds_) != holds_;
  if (plan_ != nullptr && !is_active && device_.is_idle(stream_)) {
    launch_held();
  }
  return is_active || plan_ != nullptr;
}

void Recorder::stop() noexcept {
  {
    const Lock lock(*this);
    is_stopped_ = true;
    end_run();
  }
  const Exposure::Trusted serving;
  report_endings();
}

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
          static_cast<double>(entry.choice.saving_ns) * elements / chain->elements);
      counts_->saved_ns.add_alone(saved_ns);
      chain->state->replaced_calls.add_alone();
      chain->state->saved_ns.add_alone(saved_ns);
    } else {
      update_plan(*server);
    }
  }
  if (chain != nullptr && !std::exchange(chain->was_offered, true)) {
    // A chain that reads nothing or leaves nothing has no case.
    Case c = chain->program.representative(chain->device, chain->elements);
    if (c.op->accepts(c) && chain::Program::of(c) == chain->program) {
      chain->state = tuner_.admit(std::move(c), {});
    }
  }
  if (chain == nullptr || !chain->state) {
    return;
  }
  if (tuner::Tuner::needs_callback(*chain->state)) {
    tuner_.on_call(*chain->state, {});
  }
  chain->state->activity.calls.add_alone();
  chain->state->scale.store(static_cast<double>(elements) / chain->elements,
                            std::memory_order_relaxed);
  if (chain->state->pending && !chain->state->is_recurring()) {
    sampler_.note_news();
  }
  update_plan(*chain);
}

/// Every plan of a chain is exact, so no call needs the choice of an earlier epoch.
void Recorder::update_plan(Chain& chain) {
  const tuner::ChoiceHistory::Entry& entry = chain.state->choices.newest();
  const bool serves =
      entry.choice.plan && !entry.withdrawn &&
      tuner_.allows(*chain.state, entry.choice.candidate, tuner::ChoiceHistory::latest_epoch());
  const auto* const plan =
      serves ? static_cast<const chain::ChainPlan*>(entry.choice.plan.get()) : nullptr;
  if (plan != chain.plan) {
    const Lock lock(*this);
    tree_.set_plan(chain, plan);
    begins_a_chain_[chain.program.nodes.front().function - functions_] = true;
  }
}

}  // namespace simmer::fusion
