#include "runtime/bridge/examination.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <optional>
#include <random>

#include "runtime/bridge/entries.h"
#include "runtime/custom/added_implementation.h"
#include "tuner/trial/timer.h"
#include "tuner/validation/validator.h"

namespace simmer::runtime {
namespace {

constexpr int kLaps = 7;
/// A slower candidate is measured well enough by the first laps.
constexpr double kLongestRepeatedUs = 20 * tuner::kMillisecond;

struct Examined {
  tuner::TrialEntry contender;
  std::string objection;  // why it was not tried
};

std::vector<Examined> enlist(const Case& c, const tuner::DeviceState& site,
                             const std::string& only) {
  const tuner::Candidate winner = site.records().find(c).value_or(tuner::ResolvedRecord{}).winner;
  std::vector<Examined> all;
  for (const Implementation* implementation : Registry::built_in().implementations(*c.op)) {
    const c10::DeviceType device = implementation->traits().device;
    if (only.empty() ? device != c.device.type() && device != kAnyDevice
                     : implementation->name() != only) {
      continue;
    }
    std::string objection = objection_of(*implementation, c);
    const auto configurations =
        objection.empty() ? implementation->configurations(c) : std::vector<Configuration>();
    if (configurations.empty()) {
      all.push_back(
          {{{implementation}}, objection.empty() ? "it has no configuration" : objection});
      continue;
    }
    all.push_back({{{implementation, configurations.front()}}});
    if (winner.implementation == implementation && winner.configuration != configurations.front()) {
      all.push_back({{winner}});
    }
  }
  return all;
}

void validate(Examined& examined, const Sample& sample,
              std::optional<tuner::Validator>& validator) {
  tuner::TrialEntry& contender = examined.contender;
  const auto& [implementation, configuration] = contender.candidate;
  const bool is_exact = implementation->traits().exact;
  if (const auto failure = tuner::rejection_from(
          [&] { contender.plan = implementation->prepare(sample.c, configuration, Wait::kYes); })) {
    contender.reject(*failure);
  } else if (!contender.plan) {
    examined.objection = "its default configuration does not suit the case";
  } else if (const auto breach = validator ? validator->on_generated_data(*contender.plan, is_exact)
                                           : std::nullopt) {
    contender.reject(breach->inequality);
  } else if (const auto live = validator
                                   ? validator->on_data(*contender.plan, is_exact, sample.data)
                                   : std::nullopt) {
    contender.reject("on the given data: " + live->inequality);
  } else {
    contender.verdict = cache::Verdict::kPassed;
  }
}

void time(std::vector<Examined>& all, const Sample& sample, tuner::DeviceState& site,
          tuner::TrialContext& context) {
  std::vector<tuner::TrialEntry*> field;
  for (auto& [contender, objection] : all) {
    if (contender.verdict == cache::Verdict::kPassed) {
      contender.first_host_us = tuner::kSecond;  // the caller waits anyway, so let it be patient
      field.push_back(&contender);
    }
  }
  const Case& c = sample.c;
  tuner::Shadow data = sample.data.fork(false);
  c.op->exercise(data.operands().call(), [&](const Call& call) { return c.op->stock(call); });
  tuner::Timer timer(c, data.operands(), site.processor().floor_us(c.op->work(c)), site.slot(),
                     context);
  timer.run(field, 1);  // which also shows how far the host must get ahead of the device
  std::erase_if(field, [](const auto* one) { return one->timing.cost_us() > kLongestRepeatedUs; });
  timer.run(field, kLaps);
}

}  // namespace

Sample::Sample(Case description, const Call& call)
    : c(std::move(description)),
      data(c),
      stream(c10::impl::VirtualGuardImpl(c.device.type()).getStream(c.device)) {
  Operands& operands = data.operands();
  for (std::size_t i = 0; i < c.inputs.size(); ++i) {
    if (const TensorSpec& spec = c.inputs[i]; spec.defined()) {
      operands.inputs[i]
          .as_strided({spec.span()}, {1})
          .copy_(call.inputs[i]->detach().as_strided({spec.span()}, {1}));
    }
  }
  operands.scalars.assign(call.scalars.begin(), call.scalars.end());
}

void Recorder::note(const Op& op, const Call& call) {
  if (!only_.empty() && op.name() != only_) {
    return;
  }
  Case c = Case::of(op, call);
  const std::scoped_lock lock(mutex_);
  if (has_ended_ || std::ranges::any_of(samples_, [&](const auto& each) { return each->c == c; })) {
    return;
  }
  // A hook runs below autograd, where tensors are made without what a trial's graph needs.
  const c10::InferenceMode ordinary_tensors(false);
  const c10::NoGradGuard no_graph;
  samples_.push_back(std::make_unique<Sample>(std::move(c), call));
}

std::vector<std::unique_ptr<Sample>> Recorder::take() {
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
  return std::exchange(samples_, {});
}

c10::impl::GenericList examine(tuner::Tuner& tuner, const Sample& sample, const Examination& what) {
  const Case& c = sample.c;
  TORCH_CHECK(c.op->settings_hold(c), "simmer: cannot examine ", c.op->name(),
              ": torch's settings have changed since the call, or anomaly detection is on");
  if (c.device.is_cuda()) {
    sample.stream.synchronize();
  }
  std::vector<Examined> all;
  double floor_us = 0;
  tuner.run_now(c.device, [&](tuner::DeviceState& site, tuner::TrialContext& context) {
    all = enlist(c, site, what.only);
    floor_us = site.processor().floor_us(c.op->work(c));
    std::optional<tuner::Validator> validator;
    if (what.validates) {
      validator.emplace(c, context, std::random_device{}());
    }
    for (Examined& examined : all) {
      if (examined.objection.empty()) {
        validate(examined, sample, validator);
      }
    }
    if (what.times && c.op->accepts(c)) {
      all.insert(all.begin(), {{.plan = std::make_shared<tuner::StockPlan>(*c.op),
                                .verdict = cache::Verdict::kPassed}});
      time(all, sample, site, context);
    }
    context.finish();  // the sample's memory goes back to the job
  });
  c10::impl::GenericList rows = no_rows();
  for (const auto& [contender, objection] : all) {
    const char* const verdict = contender.verdict == cache::Verdict::kPassed ? "passed" : "failed";
    rows.push_back(row_of({{"op", c.op->name()},
                           {"case", c.text()},
                           {"implementation", contender.candidate.implementation_name()},
                           {"configuration", contender.candidate.configuration.text()},
                           {"verdict", objection.empty() ? verdict : "unsupported"},
                           {"reason", objection.empty() ? contender.reason : objection},
                           {"device_us", contender.timing.device_us()},
                           {"host_us", contender.timing.host_us()},
                           {"floor_us", floor_us}}));
  }
  return rows;
}

}  // namespace simmer::runtime
