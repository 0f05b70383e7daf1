// Validates one candidate of each implementation in each family, on the smallest of the cases of
// `simmer bench` that it takes.

#include <fmt/ranges.h>
#include <tbb/parallel_for_each.h>

#include <iostream>
#include <map>
#include <set>

#include "runtime/custom/case_settings.h"
#include "tools/commands/bench/case_list.h"
#include "tools/commands/doctor/in_helper/checks.h"
#include "tuner/device/quiet_thread.h"
#include "tuner/stats/log.h"
#include "tuner/validation/validator.h"

namespace simmer::doctor {
namespace {

struct Sample {
  const Implementation* implementation;
  Case c;

  std::string text() const {
    return fmt::format("{} on {} {}", implementation->name(), c.op->name(), c.text());
  }

  /// Null if no configuration suits the case.
  std::unique_ptr<Plan> prepare(Wait wait) const {
    for (const Configuration& configuration : implementation->configurations(c)) {
      if (auto plan = implementation->prepare(c, configuration, wait)) {
        return plan;
      }
    }
    return nullptr;
  }
};

/// Null if stock alone serves the case on this device.
std::optional<Case> as_served(const measure::Measurement& listed) try {
  if (const Case* const c = listed.sound_case()) {
    runtime::apply_settings(*c);
    return runtime::as_met_here(*c);
  }
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

std::vector<Sample> choose_samples(c10::Device device) {
  const auto bytes = [](const Case& c) { return c.op->work(c).bytes; };
  std::map<std::pair<std::string, std::string>, Sample> smallest;
  for (const auto& listed : measure::read_cases(measure::built_in_cases(device.type()), device)) {
    const std::optional<Case> c = as_served(listed);
    if (!c) {
      continue;
    }
    for (const Implementation* implementation : Registry::built_in().implementations(*c)) {
      const Sample sample{implementation, *c};
      Sample& kept =
          smallest.try_emplace({c->op->family(), implementation->name()}, sample).first->second;
      if (bytes(*c) < bytes(kept.c)) {
        kept = sample;
      }
    }
  }
  std::vector<Sample> samples;
  samples.reserve(smallest.size());
  for (auto& [name, sample] : smallest) {
    samples.push_back(std::move(sample));
  }
  return samples;
}

void compile_side_by_side(const std::vector<Sample>& samples, const tuner::Processor& processor) {
  tbb::parallel_for_each(samples, [&](const Sample& sample) {
    if (sample.implementation->traits().compiles) {
      const tuner::QuietThread quiet;
      // A failure comes again in validate(), which reports it.
      tuner::rejection_from(
          [&] { processor.with_device([&] { sample.prepare(Wait::kOnlyToCompile); }); });
    }
  });
}

/// Throws what is no fault of the candidate.
tuner::Rejection validate(const Sample& sample, tuner::Processor& processor) {
  runtime::apply_settings(sample.c);
  std::unique_ptr<Plan> plan;
  tuner::Rejection rejection = tuner::rejection_from([&] { plan = sample.prepare(Wait::kYes); });
  if (rejection) {
    return rejection;
  }
  if (!plan) {
    throw std::runtime_error("no configuration suits the case");
  }
  processor.run_trial([&] {
    const std::atomic<bool> never_stopping = false;
    tuner::TrialContext context(processor, never_stopping);
    tuner::Validator validator(sample.c, context, /*seed=*/0);
    if (const auto breach =
            validator.on_generated_data(*plan, sample.implementation->traits().exact)) {
      rejection = breach->inequality;
    }
    context.finish();
  });
  return rejection;
}

}  // namespace

void check_kernels(Checks& checks, tuner::Processor& processor) {
  const std::vector<Sample> samples = choose_samples(processor.device());
  compile_side_by_side(samples, processor);
  Checks faults;
  std::size_t passed = 0;
  std::set<std::string> families;
  for (const Sample& sample : samples) {
    std::cout << kRunning << sample.text() << '\n' << std::flush;
    try {
      if (const tuner::Rejection rejection = validate(sample, processor)) {
        faults.push_back({"kernels", sample.text() + " is rejected: " + *rejection,
                          Status::kWarning,
                          "jobs validate it too and use stock where it fails; please report this"});
      } else {
        ++passed;
        families.insert(measure::family_of(*sample.c.op));
      }
    } catch (const std::exception& error) {
      faults.push_back({"kernels", sample.text() + " is unchecked: " + log::summary(error),
                        Status::kWarning, "if memory is short, run this again on an idle device"});
    }
    if (processor.has_failed()) {
      throw std::runtime_error("the GPU reports a fault");
    }
  }
  if (passed > 0) {
    checks.push_back(
        {"kernels", fmt::format("{} of {} pass validation on {}: {}", passed, samples.size(),
                                processor.identity().name, fmt::join(families, ", "))});
  }
  checks.insert(checks.end(), faults.begin(), faults.end());
}

}  // namespace simmer::doctor
