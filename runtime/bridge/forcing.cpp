// The way of a call inside a scope.

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>

#include <mutex>
#include <ranges>

#include "references/core/bypass.h"
#include "references/core/case_key.h"
#include "runtime/bridge/examination.h"
#include "runtime/custom/added_implementation.h"
#include "runtime/instance.h"
#include "runtime/serve/scope.h"

namespace simmer::runtime {
namespace {

/// Empty if the op is not forced; null for stock.
std::optional<const Implementation*> forced_in(const Scope::Chain& chain, const Op& op) {
  for (const auto& scope : std::views::reverse(chain)) {
    if (const auto found = scope->forced.find(&op); found != scope->forced.end()) {
      return found->second;
    }
    if (scope->is_disabled) {
      return nullptr;
    }
  }
  return std::nullopt;
}

[[noreturn]] void refuse(const Implementation& implementation, const std::string& call,
                         const std::string& why) {
  TORCH_CHECK(false, "simmer: the forced implementation '", implementation.name(),
              "' cannot serve ", call, ": ", why);
}

std::shared_ptr<const Plan> prepare(const Implementation& implementation, Case c) {
  const auto instance = active_instance();
  c.exact = instance && instance->options.tuner.exact;
  const std::string title = c.op->name() + " " + c.text();
  if (const std::string why = objection_of(implementation, c); !why.empty()) {
    refuse(implementation, title, why);
  }
  std::shared_ptr<const Plan> plan;
  tuner::make_processor(c.device)->with_device([&] {
    for (const Configuration& configuration : implementation.configurations(c)) {
      plan = plan ? plan : implementation.prepare(c, configuration, Wait::kYes);
    }
  });
  if (!plan) {
    refuse(implementation, title, "none of its configurations suits the case");
  }
  return plan;
}

std::shared_ptr<const Plan> plan_for(const Implementation& implementation, const CaseKey& key,
                                     const Op& op, const Call& call) {
  constexpr std::size_t kMostPlans = 4096;
  using Key = std::pair<const Implementation*, std::vector<std::int64_t>>;
  static std::mutex mutex;
  static auto& plans = *new std::map<Key, std::shared_ptr<const Plan>>;

  Key wanted{&implementation, {key.words().begin(), key.words().end()}};
  std::unique_lock lock(mutex);
  if (const auto found = plans.find(wanted); found != plans.end()) {
    return found->second;
  }
  lock.unlock();
  auto plan = prepare(implementation, Case::of(op, call));
  lock.lock();
  if (plans.size() >= kMostPlans) {
    plans.clear();
  }
  return plans[std::move(wanted)] = std::move(plan);
}

}  // namespace

Forced serve_in_scope(const Op& op, const Call& call, Outputs& outputs) {
  const Scope::Chain chain = Scope::applicable();
  if (chain.empty()) {
    return Forced::kNo;
  }
  const Bypass bypass;
  CaseKey key;
  const bool is_plain = key.build(op, call, 0);
  for (const auto& scope : chain) {
    if (scope->recorder && is_plain) {
      scope->recorder->note(op, call);
    }
  }
  const auto forced = forced_in(chain, op);
  if (!forced || *forced == nullptr) {
    return forced ? Forced::kToStock : Forced::kNo;
  }
  const Implementation& implementation = **forced;
  if (!is_plain) {
    refuse(implementation, op.name(),
           "an operand is empty, not plain dense memory, on another device, or partly overlaps "
           "the result");
  }
  if (!implementation.traits().deterministic && at::globalContext().deterministicAlgorithms()) {
    refuse(implementation, op.name(), "it is not deterministic, and torch is told to be");
  }
  const c10::Device device = call.inputs.front()->device();
  const c10::DeviceGuard guard(device);
  TorchMemory memory(device);
  outputs = plan_for(implementation, key, op, call)->run(call, memory);
  return Forced::kServed;
}

void refuse_if_forced(const Op& op, const std::string& why) {
  if (Scope::is_in_use() && !is_forked_child()) {
    const ForkGuard guard;
    if (const Implementation* const forced = forced_in(Scope::applicable(), op).value_or(nullptr)) {
      refuse(*forced, op.name(), why);
    }
  }
}

}  // namespace simmer::runtime
