#include "tools/commands/bench/report.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tuner/history/card.h"

namespace simmer::measure {
namespace {

using Json = nlohmann::ordered_json;

/// Smaller cases run from the L2 cache, or are over before the GPU is full.
constexpr double kLargeBytes = 64e6;
constexpr double kNearCopyShare = 0.85;

double tflops(const Work& work, double us) { return work.flops / us / 1e6; }

double to_hundredths(double value) { return std::round(value * 100) / 100; }

double stock_us(const Measurement& measurement) {
  return measurement.contenders.front().timing.device_us();
}

const tuner::TrialEntry* ours(const Measurement& measurement) {
  const auto ranking = measurement.ranking();
  return ranking.empty() ? nullptr : &measurement.contenders[ranking.front()];
}

Work work_of(const Measurement& measurement) {
  const Case& c = *measurement.sound_case();
  return c.op->work(c);
}

Json rejections(const Measurement& measurement) {
  Json all = Json::array();
  for (const tuner::TrialEntry& contender : measurement.contenders) {
    if (contender.verdict == cache::Verdict::kRejected) {
      all.push_back({{"candidate", contender.candidate.name()}, {"reason", contender.reason}});
    }
  }
  return all;
}

}  // namespace

struct Report::Family {
  std::string name;
  int cases = 0;
  double log_speedup = 0;
  /// Ours, on each large case that memory bounds; 0 where we have no candidate.
  std::vector<double> shares;

  double speedup() const { return std::exp(log_speedup / cases); }
  std::int64_t near_copy() const {
    return std::ranges::count_if(shares, [](double share) { return share >= kNearCopyShare; });
  }
};

bool Report::is_compute_bound(const Work& work) const {
  return processor_.floor_us({work.flops, 0, work.tensor_cores}) >
         processor_.floor_us({.bytes = work.bytes});
}

double Report::share_of_copy(const Work& work, double us) const {
  return work.bytes / us / copy_bytes_per_us_;
}

std::string Report::heading() const {
  return fmt::format(
      "{}, copy bandwidth {} GB/s\n\n device us   host us  speed-up           reached  candidate\n",
      processor_.identity().name, std::lround(copy_bytes_per_us_ / 1e3));
}

std::string Report::row(const Measurement& measurement, double device_us, double host_us,
                        const std::string& name) const {
  const Work work = work_of(measurement);
  const double rate = tflops(work, device_us);
  const std::string reached =
      is_compute_bound(work)
          ? fmt::format("{:10.{}f} TFLOP/s", rate, rate < 1 ? 3 : 1)
          : fmt::format("{:9.1f}% of copy", 100 * share_of_copy(work, device_us));
  return fmt::format("{:10.1f}{:>10}{:9.2f}x{}  {}\n", device_us,
                     host_us > 0 ? fmt::format("{:.1f}", host_us) : "-",
                     stock_us(measurement) / device_us, reached, name);
}

std::string Report::table(const Measurement& measurement, bool all_candidates) const {
  std::string text = (measurement.group.empty() ? "" : "[" + measurement.group + "] ");
  text += measurement.line + '\n';
  if (measurement.sound_case() == nullptr) {
    return text + "  FAILED: " + measurement.failure + '\n';
  }
  const auto add = [&](const tuner::TrialEntry& contender) {
    const bool is_checked =
        contender.candidate.is_stock() || contender.verdict == cache::Verdict::kPassed;
    text += row(measurement, contender.timing.device_us(), contender.timing.host_us(),
                contender.candidate.name() + (is_checked ? "" : " (not validated)"));
  };
  add(measurement.contenders.front());
  if (measurement.compiled_us > 0) {
    text += row(measurement, measurement.compiled_us, 0, "torch.compile");
  }
  for (const std::size_t index : measurement.ranking()) {
    add(measurement.contenders[index]);
    if (!all_candidates) {
      break;
    }
  }
  for (const tuner::TrialEntry& contender : measurement.contenders) {
    if (contender.verdict == cache::Verdict::kRejected) {
      text += "  REJECTED " + contender.candidate.name() + ": " + contender.reason + '\n';
    }
  }
  return text;
}

std::vector<Report::Family> Report::families(std::span<const Measurement> measurements) const {
  std::vector<Family> all;
  for (const Measurement& measurement : measurements) {
    const Case* const c = measurement.sound_case();
    if (c == nullptr) {
      continue;
    }
    const std::string name = family_of(*c->op);
    auto family = std::ranges::lower_bound(all, name, {}, &Family::name);
    if (family == all.end() || family->name != name) {
      family = all.insert(family, {name});
    }
    const tuner::TrialEntry* const best = ours(measurement);
    const double us = best != nullptr ? best->timing.device_us() : stock_us(measurement);
    ++family->cases;
    family->log_speedup += std::log(stock_us(measurement) / us);
    if (const Work work = work_of(measurement);
        work.bytes >= kLargeBytes && !is_compute_bound(work)) {
      family->shares.push_back(best != nullptr ? share_of_copy(work, us) : 0);
    }
  }
  return all;
}

std::string Report::summary(std::span<const Measurement> measurements) const {
  std::string text =
      fmt::format("\n{:>79}\n", "memory-bound, 64 MB and up") +
      "family                cases  speed-up     at 85% of copy      median     lowest\n";
  for (const Family& family : families(measurements)) {
    text += fmt::format("{:20}{:7}{:9.2f}x", family.name, family.cases, family.speedup());
    if (!family.shares.empty()) {
      text += fmt::format("{:>19}{:11}%{:10}%",
                          fmt::format("{} of {}", family.near_copy(), family.shares.size()),
                          std::lround(100 * tuner::median(family.shares)),
                          std::lround(100 * std::ranges::min(family.shares)));
    }
    text += '\n';
  }
  return text;
}

std::string Report::json(std::span<const Measurement> measurements) const {
  Json document{{"device", processor_.identity().name},
                {"copy_gb_per_s", copy_bytes_per_us_ / 1e3},
                {"cases", Json::array()},
                {"families", Json::array()}};
  for (const Measurement& measurement : measurements) {
    Json& entry = document["cases"].emplace_back(Json{{"group", measurement.group}});
    const Case* const c = measurement.sound_case();
    if (c == nullptr) {
      entry.update({{"line", measurement.line}, {"failure", measurement.failure}});
      continue;
    }
    const Work work = work_of(measurement);
    const auto result = [&](double us) {
      return Json{{"device_us", us},
                  {"speedup", stock_us(measurement) / us},
                  {"share_of_copy", share_of_copy(work, us)},
                  {"tflops", tflops(work, us)}};
    };
    const auto result_of = [&](const tuner::TrialEntry& contender) {
      Json found = result(contender.timing.device_us());
      found["host_us"] = contender.timing.host_us();
      return found;
    };
    entry.update(
        {{"family", family_of(*c->op)},
         {"op", c->op->name()},
         {"case", c->text()},
         {"bytes", work.bytes},
         {"flops", work.flops},
         {"stock", result_of(measurement.contenders.front())},
         {"compiled", measurement.compiled_us > 0 ? result(measurement.compiled_us) : Json()},
         {"ours", Json()},
         {"rejected", rejections(measurement)}});
    if (const tuner::TrialEntry* const best = ours(measurement)) {
      entry["ours"] = result_of(*best);
      entry["ours"].update({{"candidate", best->candidate.name()},
                            {"validated", best->verdict == cache::Verdict::kPassed}});
    }
  }
  for (const Family& family : families(measurements)) {
    const bool has_large = !family.shares.empty();
    document["families"].push_back(
        {{"family", family.name},
         {"cases", family.cases},
         {"speedup", family.speedup()},
         {"large_cases", family.shares.size()},
         {"large_cases_at_aim", family.near_copy()},
         {"median_share", has_large ? Json(tuner::median(family.shares)) : Json()},
         {"lowest_share", has_large ? Json(std::ranges::min(family.shares)) : Json()}});
  }
  return document.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string timings_heading(const tuner::Processor& processor) {
  const tuner::Card card = tuner::Card::of(processor);
  return Json{{"gpu", processor.identity().name},
              {"capability", card.capability},
              {"multiprocessors", card.multiprocessors},
              {"launch_us", card.launch_us},
              {"bytes_per_us", card.bytes_per_us},
              {"flops_per_us", card.flops_per_us},
              {"tensor_flops_per_us", card.tensor_flops_per_us}}
             .dump(-1, ' ', false, Json::error_handler_t::replace) +
         '\n';
}

std::string timings_line(const Measurement& measurement) {
  Json line{{"group", measurement.group}};
  if (measurement.sound_case() == nullptr) {
    line["line"] = measurement.line;
    line["failure"] = measurement.failure;
  } else {
    const Case& c = *measurement.sound_case();
    line["op"] = c.op->name();
    line["case"] = c.text();
    line["laps"] = measurement.contenders.front().timing.count();
    for (std::size_t i = 0; i < measurement.contenders.size(); ++i) {
      const tuner::TrialEntry& contender = measurement.contenders[i];
      if (contender.timing.empty()) {
        line["refused"].push_back(contender.candidate.name());
        continue;
      }
      const tuner::Timing& timing = contender.timing;
      line[i < measurement.offered ? "offered" : "carried"].push_back(
          Json::array({contender.candidate.name(), to_hundredths(timing.device_us()),
                       to_hundredths(timing.host_us())}));
    }
  }
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace simmer::measure
