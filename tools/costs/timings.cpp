#include "tools/costs/timings.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "kernels/common/target.h"
#include "references/core/registry.h"
#include "references/core/text.h"
#include "tools/costs/fit.h"
#include "tuner/trial/timing.h"

namespace simmer::costs {
namespace {

using Json = nlohmann::json;

tuner::Candidate parse_candidate(const Op& op, const std::string& text) {
  if (text == tuner::kStock) {
    return {};
  }
  const auto [name, configuration] = split_once(text, ':');
  for (const Implementation* implementation : Registry::built_in().implementations(op)) {
    if (implementation->name() == name) {
      return {implementation, Configuration::parse(configuration)};
    }
  }
  throw std::runtime_error("this build has no candidate " + text);
}

void add_results(TimedCase& timed, const Json& rows) {
  for (const Json& row : rows) {
    timed.results.push_back(
        {parse_candidate(*timed.c.op, row.at(0)), {.device_us = row.at(1), .host_us = row.at(2)}});
  }
}

/// As a trial would leave it: another configuration wins only by a clear lead over the defaults.
void mark_passed(TimedCase& timed) {
  const std::size_t best = timed.best(timed.offered);
  bool has_clear_lead = true;
  for (std::size_t i = 0; i < timed.offered; ++i) {
    if (timed.is_default(i)) {
      timed.results[i].finding.verdict = cache::Verdict::kPassed;
      has_clear_lead &= timed.cost_us(best) < timed.cost_us(i) * (1 - tuner::Timing::kLeastGain);
    }
  }
  if (has_clear_lead) {
    timed.results[best].finding.verdict = cache::Verdict::kPassed;
  }
}

tuner::Card parse_card(const Json& line) {
  const tuner::Card card{line.at("capability"),   line.at("multiprocessors"),
                         line.at("launch_us"),    line.at("bytes_per_us"),
                         line.at("flops_per_us"), line.at("tensor_flops_per_us")};
  if (!(std::min({1.0 * card.multiprocessors, card.launch_us, card.bytes_per_us, card.flops_per_us,
                  card.tensor_flops_per_us}) > 0)) {
    throw std::runtime_error("a card's numbers must be positive");
  }
  return card;
}

TimedCase parse_case(const Json& line, const tuner::Card* card, Clocks clocks) {
  if (card == nullptr) {
    throw std::runtime_error("no line before it describes the card");
  }
  const auto name = line.at("op").get<std::string>();
  const Op* const op = Registry::built_in().find_op(name);
  if (op == nullptr) {
    throw std::runtime_error("this build has no op " + name);
  }
  TimedCase timed{card, line.at("group"),
                  Case::parse(*op, c10::kCUDA, line.at("case").get<std::string>())};
  if (!op->accepts(timed.c)) {
    throw std::runtime_error("the op does not accept the case");
  }
  timed.class_text = op->class_of(timed.c);
  timed.floor_us = card->floor_us(op->work(timed.c));
  add_results(timed, line.at("offered"));
  timed.offered = timed.results.size();
  if (timed.index_of({}) != 0 || timed.offered == 0) {
    throw std::runtime_error("stock does not come first");
  }
  add_results(timed, line.value("carried", Json::array()));
  timed.refused = line.value("refused", std::vector<std::string>{});
  if (clocks == Clocks::kDevice) {
    for (tuner::Result& result : timed.results) {
      result.finding.host_us = 1;
    }
  }
  mark_passed(timed);
  return timed;
}

}  // namespace

tuner::Classified TimedCase::classified() const {
  kernels::assumed_target() = kernels::Target::of_kind(card->capability, card->multiprocessors);
  return {c, class_text};
}

std::vector<model::Observation> TimedCase::observations() const {
  return tuner::CostQuery(classified(), *card).observations(results);
}

bool TimedCase::is_default(std::size_t index) const {
  return index < offered && (index == 0 || results[index].candidate.implementation !=
                                               results[index - 1].candidate.implementation);
}

double TimedCase::cost_us(std::size_t index) const {
  return tuner::cost_of(results[index].finding.device_us, results[index].finding.host_us);
}

std::size_t TimedCase::index_of(const tuner::Candidate& candidate) const {
  return std::ranges::find(results, candidate, &tuner::Result::candidate) - results.begin();
}

std::size_t TimedCase::best(std::size_t count) const {
  std::size_t best = 0;
  for (std::size_t i = 1; i < count; ++i) {
    best = cost_us(i) < cost_us(best) ? i : best;
  }
  return best;
}

Timings::Timings(const std::vector<std::string>& paths, Clocks clocks) {
  for (const std::string& path : paths) {
    std::ifstream file(path);
    const tuner::Card* card = nullptr;
    int number = 1;
    for (std::string text; std::getline(file, text); ++number) {
      try {
        if (const Json line = Json::parse(text); line.contains("gpu")) {
          card = &cards_.emplace(text, parse_card(line)).first->second;
        } else if (!line.contains("failure")) {
          cases_.push_back(parse_case(line, card, clocks));
        }
      } catch (const std::exception& error) {
        throw std::runtime_error(fmt::format("{}:{}: {}", path, number, error.what()));
      }
    }
  }
}

std::map<std::string, Cases> Timings::families() const {
  std::map<std::string, Cases> families;
  for (const TimedCase& timed : cases_) {
    families[timed.c.op->family()].push_back(&timed);
  }
  return families;
}

std::shared_ptr<const model::Prior> prior_of(const Cases& cases) {
  std::vector<std::vector<model::Observation>> observations(cases.size());
  std::ranges::transform(cases, observations.begin(), &TimedCase::observations);
  return std::make_shared<const model::Prior>(fit_prior(observations));
}

}  // namespace simmer::costs
