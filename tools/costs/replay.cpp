#include <iomanip>
#include <iostream>

#include "tools/costs/experiments.h"
#include "tools/costs/pickers.h"

namespace simmer::costs {
namespace {

constexpr std::size_t kCasesToLearn = 100;
constexpr double kRequiredShare = 0.9;

/// Fitted on a GPU where every gain over stock is a loss, and every loss a gain. It sees none of
/// the cases that are the test, or turning it round would give their answers away.
std::shared_ptr<const model::Prior> wrong_prior(const Timings& timings, const Cases& cases) {
  std::vector<TimedCase> mirrored;
  mirrored.reserve(kCasesToLearn);
  Cases pointers;
  for (const TimedCase* timed : std::span(cases).first(kCasesToLearn)) {
    const cache::Finding& stock = timed->results.front().finding;
    for (auto& [candidate, finding] : mirrored.emplace_back(*timed).results) {
      finding.device_us = stock.device_us * stock.device_us / finding.device_us;
      finding.host_us = stock.host_us * stock.host_us / finding.host_us;
    }
    pointers.push_back(&mirrored.back());
  }
  return timings.fit(pointers);
}

void print_row(const std::string& name, const Score& score, const ModelPicker& picker) {
  std::cout << "  " << std::left << std::setw(44) << name << std::right << score.text() << "   ("
            << picker.untimed() << " of " << score.cases() << " first picks had no timing)\n";
}

/// Learning stops after the first cases, and all the others are the test.
double share_after_learning(const std::string& name, ModelPicker picker, const Cases& cases,
                            bool updates) {
  for (const TimedCase* timed : std::span(cases).first(kCasesToLearn)) {
    updates ? picker.learn(*timed) : picker.trust_winners(*timed);
  }
  Score score;
  for (const TimedCase* timed : std::span(cases).subspan(kCasesToLearn)) {
    picker.trust_defaults(*timed);
    score.add(*timed, picker.pick(*timed));
  }
  print_row(name + (updates ? ", after 100 cases" : ", updates off"), score, picker);
  return score.of_best();
}

/// Each case is picked for and then learned, as in a job.
Score stream(const std::string& name, ModelPicker picker, const Cases& cases, bool grants_trust) {
  Score score;
  for (const TimedCase* timed : cases) {
    if (grants_trust) {
      picker.trust_defaults(*timed);
    }
    score.add(*timed, picker.pick(*timed));
    picker.learn(*timed);
  }
  print_row(name + (grants_trust ? ", all in turn" : ", all in turn, earning trust"), score,
            picker);
  return score;
}

}  // namespace

void replay(const Timings& timings, const Cases& cases, Checklist& checklist) {
  std::cout << '\n';
  stream("no prior", {timings, nullptr}, cases, true);
  if (cases.size() <= kCasesToLearn) {
    return;
  }
  using Start = std::pair<std::string, std::shared_ptr<const model::Prior>>;
  for (const auto& [name, prior] :
       {Start{"no prior", nullptr}, Start{"wrong prior", wrong_prior(timings, cases)}}) {
    const double learned = share_after_learning(name, {timings, prior}, cases, true);
    const double frozen = share_after_learning(name, {timings, prior}, cases, false);
    Checklist::aim("95% of the best speed after 100 cases", learned >= 0.95);
    checklist.require("90% with updates, and not without",
                      learned >= kRequiredShare && frozen < kRequiredShare);
  }
}

void try_shipped_prior(const Timings& timings, const Cases& cases, Checklist& checklist) {
  std::cout << '\n';
  ModelPicker frozen(timings, model::Prior::hopper());
  Score score;
  for (const TimedCase* timed : cases) {
    frozen.trust_defaults(*timed);
    score.add(*timed, frozen.pick(*timed));
    frozen.trust_winners(*timed);
  }
  print_row("shipped prior, updates off", score, frozen);
  stream("shipped prior", {timings, model::Prior::hopper()}, cases, true);
  stream("shipped prior", {timings, model::Prior::hopper()}, cases, false);
  checklist.require("the shipped prior still suits the features",
                    score.of_best() >= kRequiredShare);
}

}  // namespace simmer::costs
