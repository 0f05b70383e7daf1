#include "runtime/fusion/recorder.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/fusion/anchor_memory.h"
#include "runtime/fusion/exposure.h"
#include "runtime/profile/notes.h"

namespace simmer::fusion {

Recorder::Recorder(Device& device, tuner::Tuner& tuner, std::function<void()> on_hold)
    : device_(device),
      tuner_(tuner),
      on_hold_(std::move(on_hold)),
      counts_(tuner.counters().lend_call_counts()) {
  endings_.reserve(kMostEndings);
  reported_.reserve(kMostEndings);
}

bool Recorder::is_serving() { return Exposure::Trusted::active(); }

void Recorder::begin_op() {
  if (has_endings_.load(std::memory_order_relaxed)) {
    report_endings();
  }
  sampler_.note_op();
}

void Recorder::serve(std::span<const Callee> callees, chain::Invocation* call,
                     c10::DispatchKey backend, c10::function_ref<void()> pass_on) {
  std::optional<Exposure::Trusted> serving(std::in_place);
  begin_op();
  const bool learns = sampler_.is_learning();
  const auto may_begin = [&](const Callee& callee) {
    return callee.function->dtype == call->dtype && may_begin_a_chain(*callee.function);
  };
  if (call != nullptr && !learns && !has_debt_.load(std::memory_order_relaxed) &&
      std::ranges::none_of(callees, may_begin)) {
    end_own_run();
    pass_on();
    return;
  }
  auto instruction = call != nullptr ? Instruction::of(callees, *call, backend) : std::nullopt;
  if (call != nullptr && has_own_run()) {
    const auto overtaker = Overtaker::of(callees, *call, instruction ? &*instruction : nullptr,
                                         backend, std::exchange(this_thread_.last_cast, nullptr));
    if (overtaker && overtake(*overtaker, *call, pass_on)) {
      return;
    }
  }
  if (!instruction) {
    serving.reset();  // the op may consist of others that can be held
    pass_on();
    return;
  }
  const bool is_awaited = may_hold(*instruction);
  const auto stream = learns || is_awaited ? device_.stream(instruction->device()) : std::nullopt;
  if (stream && is_awaited && hold(*instruction, *call, *stream)) {
    instruction->bump_versions();
  } else if (stream && learns) {
    observe(*instruction, *stream, pass_on);
  } else {
    end_own_run();
    pass_on();
  }
}

bool Recorder::wants(const chain::Anchor& anchor) const {
  return sampler_.is_learning() || has_debt_.load(std::memory_order_relaxed) ||
         may_begin_a_chain(chain::anchor_function(anchor.ports.input != chain::Ports::kNone));
}

Outputs Recorder::serve(const std::shared_ptr<const chain::Anchor>& anchor, const Call& call,
                        Memory& memory, Keep keep) {
  const Exposure::Trusted serving;
  begin_op();
  const auto is_needed = [&](const Ranges& block) {
    if (!has_debt_.load(std::memory_order_relaxed)) {
      return false;
    }
    const Lock lock(*this);
    return plan_ != nullptr && run_.needs(block);
  };
  const auto has_room = [&](std::int64_t bytes) {
    return device_.has_room(anchor->c.device, bytes);
  };
  AnchorMemory own(memory, is_needed, has_room);
  Kept kept = keep(own);
  Instruction instruction = Instruction::of(anchor, call, kept, std::move(own.given));
  const auto stream = device_.stream(anchor->c.device);
  Attempt attempt = Attempt::kRefused;
  if (stream && may_hold(instruction)) {
    attempt = try_to_hold(instruction, *stream, true);
    attempt = attempt == Attempt::kClashed ? try_to_hold(instruction, *stream, false) : attempt;
  }
  if (attempt != Attempt::kHeld && stream && sampler_.is_learning()) {
    observe(instruction, *stream, [&] { kept.launches->make(); });
  } else if (attempt != Attempt::kHeld) {
    end_own_run();
    kept.launches->make();
  }
  return std::move(kept.outputs);
}

bool Recorder::may_begin_a_chain(const chain::Function& function) const {
  return begins_a_chain_[&function - functions_].load(std::memory_order_relaxed);
}

bool Recorder::may_hold(const Instruction& instruction) {
  const Lock lock(*this);
  return !is_stopped_ && tree_.may_serve(plan_ != nullptr ? branch_ : nullptr, instruction);
}

std::optional<Draw> Recorder::draw_of(const Instruction& instruction, chain::Stream stream) const {
  return instruction.has_mask() && !device_.is_capturing(stream)
             ? device_.next_draw(instruction.device(), instruction.most_elements())
             : std::nullopt;
}

bool Recorder::hold(Instruction& instruction, chain::Invocation& call, chain::Stream stream) {
  const auto attempt = [&](bool may_clash) { return try_to_hold(instruction, stream, may_clash); };
  bool is_held = false;
  if (allocate(instruction, call)) {
    // The generator's lock cannot be taken under ours, so a draw that is not held is given back.
    const c10::Device device = instruction.device();
    if (!instruction.has_mask()) {
      is_held = avoiding_clashes(call, attempt) == Attempt::kHeld;
    } else if (const auto draw = draw_of(instruction, stream);
               draw && device_.move_generator(device, draw->philox.offset, draw->next_offset)) {
      instruction.philox = draw->philox;
      is_held = avoiding_clashes(call, attempt) == Attempt::kHeld;
      if (!is_held) {
        device_.move_generator(device, draw->next_offset, draw->philox.offset);
      }
    }
  }
  if (!is_held) {
    call.results.clear();
    instruction.forget_results();
  }
  return is_held;
}

bool Recorder::allocate(const Instruction& instruction, chain::Invocation& call) {
  for (std::size_t index = 0; index < instruction.new_results(); ++index) {
    const auto spec = instruction.result_spec(index);
    if (!spec) {
      return false;
    }
    call.results.push_back(device_.allocate(*spec, instruction.device()));
  }
  return true;
}

Recorder::Attempt Recorder::avoiding_clashes(chain::Invocation& call,
                                             c10::function_ref<Attempt(bool)> attempt) {
  // The old results' memory is kept from the allocator meanwhile.
  std::vector<at::Tensor> clashing;
  const auto move = [&](at::Tensor& result) {
    if (clashing.size() >= AnchorMemory::kMostClashes ||
        !device_.has_room(result.device(), static_cast<std::int64_t>(result.nbytes()))) {
      return false;
    }
    try {
      clashing.push_back(
          std::exchange(result, device_.allocate(TensorSpec::of(result), result.device())));
      return true;
    } catch (const c10::OutOfMemoryError&) {
      return false;
    }
  };
  Attempt outcome = attempt(true);
  while (outcome == Attempt::kClashed) {
    outcome = attempt(std::ranges::all_of(call.results, move));
  }
  return outcome;
}

Run::Fit Recorder::continue_or_begin(Instruction& instruction, chain::Stream stream,
                                     bool may_clash) {
  if (!run_.empty() && stream == stream_ && has_own_run()) {
    Run::Fit fit = run_.fit(instruction);
    if (fit.verdict == Run::Verdict::kJoins ||
        (fit.verdict == Run::Verdict::kClashes && may_clash)) {
      return fit;
    }
  }
  end_run();
  Run::Fit fit = device_.is_capturing(stream) ? Run::Fit() : run_.fit(instruction);
  if (fit.verdict != Run::Verdict::kApart) {
    run_device_ = instruction.device();
    stream_ = stream;
    branch_ = &tree_.root(run_device_, std::reduce(instruction.elements.begin(),
                                                   instruction.elements.end(), std::int64_t{0}));
  }
  return fit;
}

Recorder::Attempt Recorder::try_to_hold(Instruction& instruction, chain::Stream stream,
                                        bool may_clash) {
  const auto is_owned = [&](const Operand* operand) {
    return std::ranges::all_of(operand->tensors, [&](auto& one) { return device_.owns(one); });
  };
  const auto is_absent_or_owned = [&](const at::Tensor* input) {
    return !input->defined() || device_.owns(*input);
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
    if (!std::ranges::all_of(fit.added, is_owned) ||
        (instruction.anchored &&
         !std::ranges::all_of(instruction.anchored->inputs, is_absent_or_owned))) {
      return Attempt::kRefused;
    }
    run_.append(instruction, fit);
    branch_ = next;
    server_ = next->server;
    plan_ = server_->plan;
    ++holds_;
    if (profile::is_recording()) [[unlikely]] {
      profile::note_held();
    }
    run_thread_.store(&this_thread_, std::memory_order_relaxed);
    has_debt_.store(true, std::memory_order_release);
    // An optimizer's step is long, and the host has work of its own before its next launch.
    if (instruction.function->has(chain::Function::kOnLists) && next->children.empty() &&
        device_.is_idle(stream)) {
      launch_held();
    }
    if (++held_ > 1) {
      return Attempt::kHeld;
    }
  }
  on_hold_();
  return Attempt::kHeld;
}

bool Recorder::overtake(const Overtaker& overtaker, chain::Invocation& call,
                        c10::function_ref<void()> pass_on) {
  const at::Tensor& first = overtaker.first();
  const auto is_small = [&] {
    const Lock lock(*this);
    return 2 * first.numel() <= run_.elements();
  };
  const auto stream = is_small() ? device_.stream(first.device()) : std::nullopt;
  if (!stream) {
    return false;
  }
  if (overtaker.is_cast()) {
    const TensorSpec spec{call.dtype, c10::DimVector(first.sizes()),
                          c10::DimVector(first.strides())};
    call.results.push_back(device_.allocate(spec, first.device()));
  }
  const auto attempt = [&](bool may_clash) {
    const Lock lock(*this);
    const Run::Fit fit =
        has_own_run() && stream == stream_
            ? run_.fit_ahead(overtaker.reads(), overtaker.writes(), overtaker.is_cast())
            : Run::Fit();
    if (fit.verdict == Run::Verdict::kApart) {
      return Attempt::kRefused;
    }
    if (fit.verdict == Run::Verdict::kClashes && plan_ != nullptr) {
      return may_clash ? Attempt::kClashed : Attempt::kRefused;
    }
    run_.note_reuse(fit);
    return Attempt::kHeld;
  };
  if (avoiding_clashes(call, attempt) != Attempt::kHeld) {
    call.results.clear();
    return false;
  }
  // All that it asks of the driver concerns its own operands.
  this_thread_.is_overtaking = true;
  const auto fall_in = c10::make_scope_exit([] { this_thread_.is_overtaking = false; });
  if (overtaker.is_cast()) {
    this_thread_.last_cast = first_byte(call.results[0]);
    call.results[0].copy_(first);
  } else {
    pass_on();
  }
  return true;
}

void Recorder::observe(Instruction& instruction, chain::Stream stream,
                       c10::function_ref<void()> launch) {
  const auto draw = draw_of(instruction, stream);
  this_thread_.has_called_driver = false;
  launch();
  // A chain is learned only from ops whose launches the gate has seen, which tests it all along.
  // Likewise, stock's dropout must have moved the generator as far as a held one would.
  const bool is_as_expected =
      this_thread_.has_called_driver &&
      (!instruction.has_mask() ||
       (draw &&
        device_.move_generator(instruction.device(), draw->next_offset, draw->next_offset)));
  const Lock lock(*this);
  launch_held();  // another thread's
  if (!is_as_expected) {
    end_run();
    return;
  }
  const Run::Fit fit = continue_or_begin(instruction, stream, true);
  if (fit.verdict != Run::Verdict::kApart) {
    run_.append(instruction, fit);
    const std::size_t known = tree_.branches();
    branch_ = branch_ != nullptr ? tree_.grow(*branch_, fit.step) : nullptr;
    if (tree_.branches() > known) {
      sampler_.note_news();
    }
    run_thread_.store(&this_thread_, std::memory_order_relaxed);
  }
}

void Recorder::end_own_run() {
  if (has_own_run()) {
    const Lock lock(*this);
    end_run();
  }
}

void Recorder::launch_held() noexcept {
  if (plan_ != nullptr) {
    const chain::Launch& launch = run_.launch();
    const auto make = [&] { return std::exchange(plan_, nullptr)->launch(launch, stream_); };
    const int error =
        profile::is_recording() ? profile::note_chain(run_.program(), launch, make) : make();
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
  if (this_thread_.has_lock || this_thread_.is_overtaking) {
    return 0;
  }
  this_thread_.has_called_driver = true;
  // What other threads do differs from step to step, and would teach chains that never come again.
  const bool ends_run = has_own_run() && !is_serving();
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

}  // namespace simmer::fusion
