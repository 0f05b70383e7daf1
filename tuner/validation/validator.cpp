#include "tuner/validation/validator.h"

#include <c10/util/ScopeExit.h>

#include "references/core/undefined_results.h"
#include "references/support/transfer.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

/// A large op with a small result, such as a total sum, cannot be run a thousand times.
constexpr double kMostPoolingCostUs = 50 * kMillisecond;
/// The largest error often hangs on a few elements, such as causal attention's first rows, so that
/// in one run it doubles by chance. A marginal failure is therefore judged on this many, pooled.
constexpr int kRunsOfARepeat = 8;

std::vector<at::Tensor> results_of(const Op& op, Shadow& shadow, Op::Run run) {
  const Outputs outputs = op.exercise(shadow.operands().call(), run);
  if (const auto* const partial = dynamic_cast<const UndefinedResults*>(&op)) {
    partial->clear_undefined(shadow.operands().call(), outputs);
  }
  std::vector<at::Tensor> results(outputs.begin(), outputs.end());
  const auto& destinations = shadow.operands().destinations;
  results.insert(results.end(), destinations.begin(), destinations.end());
  return results;
}

/// For each result, the first operand or earlier result whose memory it shares, or -1.
std::vector<std::int64_t> aliasing_of(const Shadow& shadow,
                                      const std::vector<at::Tensor>& results) {
  std::vector<at::Tensor> known = shadow.operands().inputs;
  std::vector<std::int64_t> aliasing;
  for (const at::Tensor& result : results) {
    const auto found = std::ranges::find_if(known, [&](const at::Tensor& other) {
      return result.defined() && other.defined() && result.is_alias_of(other);
    });
    aliasing.push_back(found == known.end() ? -1 : found - known.begin());
    known.push_back(result);
  }
  return aliasing;
}

/// `judge` takes the number of runs to pool.
std::optional<Breach> repeating_if_marginal(c10::function_ref<std::optional<Breach>(int)> judge) {
  const auto breach = judge(1);
  return breach && !breach->is_gross ? judge(kRunsOfARepeat) : breach;
}

Standard standard_on_live_data(bool exact) {
  return exact ? Standard::kStocksBits : Standard::kErrorRuleOnLiveData;
}

std::vector<TensorSpec> layouts_of(const std::vector<at::Tensor>& tensors) {
  std::vector<TensorSpec> layouts(tensors.size());
  std::ranges::transform(tensors, layouts.begin(), TensorSpec::of);
  return layouts;
}

}  // namespace

Rejection rejection_from(c10::function_ref<void()> body) {
  try {
    body();
    return std::nullopt;
  } catch (const Interrupted&) {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return "failed: " + log::summary(error);
  }
}

Validator::Validator(const Case& c, TrialContext& context, std::uint64_t seed)
    : case_(c),
      context_(context),
      random_(seed),
      generator_(context.processor().make_generator(seed)) {}

Shadow Validator::generate(int probe) {
  Shadow shadow(case_);
  case_.op->generate(case_, probe, shadow.operands(), generator_);
  context_.pace();
  return shadow;
}

bool Validator::returns_memory_again(const std::vector<at::Tensor>& results) {
  const auto earlier = std::exchange(last_returned_, {});
  for (const at::Tensor& result : results) {
    if (result.defined() && result.has_storage() && result.numel() > 0) {
      last_returned_.push_back(result.storage().getWeakStorageImpl());
    }
  }
  return std::ranges::any_of(last_returned_, [&](const auto& storage) {
    return std::ranges::find(earlier, storage) != earlier.end();
  });
}

Rejection Validator::launch_fenced(const Plan& plan, const Shadow& data, Launch& launch) {
  Shadow fork = data.fork(true);
  FencedMemory memory(case_.device, context_.clock());
  const double before = context_.clock().stopwatch_us();
  if (auto failure = rejection_from([&] {
        launch.results =
            results_of(*case_.op, fork, [&](const Call& call) { return plan.run(call, memory); });
      })) {
    return failure;
  }
  launch.host_us = context_.clock().stopwatch_us() - before - memory.host_us();
  launch.aliasing = aliasing_of(fork, launch.results);
  if (layouts_of(fork.operands().inputs) != layouts_of(data.operands().inputs)) {
    return "changed the sizes or strides of an input";
  }
  if (returns_memory_again(launch.results)) {
    return "returned the memory of an earlier call, which the job may still be using";
  }

  auto checks = fork.checks_against(data);
  for (const Fenced& block : memory.blocks()) {
    checks.emplace_back("wrote out of bounds", block.guards_are_intact());
  }
  context_.finish();
  for (const auto& [fault, holds] : checks) {
    if (!transferred(holds, c10::kCPU).item().toBool()) {
      return fault;
    }
  }
  return std::nullopt;
}

Rejection Validator::screen(const Plan& plan, const Shadow& data, double& host_us) {
  Launch launch;
  Rejection rejection = launch_fenced(plan, data, launch);
  host_us = launch.host_us;
  return rejection;
}

Rejection Validator::run(const Plan& plan, const Shadow& data, Comparison& comparison) {
  Launch launch;
  if (auto rejection = launch_fenced(plan, data, launch)) {
    return rejection;
  }
  const Op& op = *case_.op;
  Shadow fork = data.fork(false);
  const double before = context_.clock().stopwatch_us();
  const auto expected = results_of(op, fork, [&](const Call& call) { return op.stock(call); });
  slowest_stock_us_ = std::max(slowest_stock_us_, context_.clock().stopwatch_us() - before);
  context_.pace();
  if (launch.results.size() == expected.size() && launch.aliasing != aliasing_of(fork, expected)) {
    return "its results share memory differently from stock's";
  }
  comparison.add(data.operands(), expected, launch.results);
  return std::nullopt;
}

std::optional<Breach> Validator::conclude(const Comparison& comparison) {
  error_to_limit_ = std::max(error_to_limit_, comparison.error_to_limit());
  return comparison.breach();
}

std::optional<Breach> Validator::on_probe(const Plan& plan, int probe, Standard standard,
                                          int fewest_runs) {
  Comparison comparison(case_, standard, context_, random_);
  const double cost_before = context_.cost_us();
  for (int runs = 1;; ++runs) {
    if (auto rejection = run(plan, generate(probe), comparison)) {
      return Breach{*rejection};
    }
    // Only ordinary data needs many elements; the other probes look for faults that one element
    // shows.
    const bool has_enough = probe != 0 || comparison.has_enough() ||
                            context_.cost_us() - cost_before > kMostPoolingCostUs;
    if (comparison.is_grossly_off() || (has_enough && runs >= fewest_runs)) {
      return conclude(comparison);
    }
  }
}

std::optional<Breach> Validator::on_generated_data(const Plan& plan, bool exact) {
  const std::vector<Probe> probes = case_.op->probes(case_);
  for (int probe = 0; probe < std::ssize(probes); ++probe) {
    const Standard inexact = probes[probe].exact ? Standard::kNoError : Standard::kErrorRule;
    const Standard standard = exact ? Standard::kStocksBits : inexact;
    const auto breach =
        repeating_if_marginal([&](int runs) { return on_probe(plan, probe, standard, runs); });
    if (breach) {
      return Breach{"on " + probes[probe].name + ": " + breach->inequality, breach->is_gross};
    }
  }
  return std::nullopt;
}

std::optional<Breach> Validator::on_data(const Plan& plan, bool exact, const Shadow& data) {
  Comparison comparison(case_, standard_on_live_data(exact), context_, random_);
  const Rejection rejection = run(plan, data, comparison);
  return rejection ? Breach{*rejection} : conclude(comparison);
}

Rejection Validator::on_the_jobs_data(const Plan& plan, bool exact, CaseState& state,
                                      double patience_us) {
  const auto on_next_calls = [&](int most_calls) -> std::optional<Breach> {
    Comparison comparison(case_, standard_on_live_data(exact), context_, random_);
    for (int call = 0; call < most_calls && !comparison.is_grossly_off(); ++call) {
      if (!snapshot_) {
        expect_the_jobs_data(state);
      }
      const auto used_up = c10::make_scope_exit([&] { snapshot_.reset(); });
      // A chain may have taken the case's calls, and only exact ops go that way.
      constexpr std::int64_t kStepsForAnExactOp = 3;
      const Shadow* const data =
          snapshot_->await(patience_us, exact ? std::optional(kStepsForAnExactOp) : std::nullopt);
      if (data == nullptr) {
        // Only a whole repeat clears a failure.
        if (most_calls > 1 && !comparison.breach()) {
          throw Interrupted("the job paused before a marginal failure was repeated");
        }
        break;
      }
      if (auto rejection = run(plan, *data, comparison)) {
        return Breach{*rejection};
      }
    }
    return conclude(comparison);
  };
  const auto breach = patience_us > 0 ? repeating_if_marginal(on_next_calls) : std::nullopt;
  return breach ? Rejection("on the job's data: " + breach->inequality) : std::nullopt;
}

}  // namespace simmer::tuner
