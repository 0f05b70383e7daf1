#include "tools/measure/report.h"

#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>

namespace simmer::measure {
namespace {

double to_hundredths(double value) { return std::round(value * 100) / 100; }

}  // namespace

std::string heading(const tuner::Processor& processor, double copy_bytes_per_us) {
  std::ostringstream text;
  text << processor.identity().name << ", copy bandwidth " << std::lround(copy_bytes_per_us / 1e3)
       << " GB/s\n device us   host us set-up us  speed-up         reached  candidate\n";
  return text.str();
}

std::string table(const Measurement& measurement, const tuner::Processor& processor,
                  double copy_bytes_per_us) {
  std::ostringstream text;
  text << std::fixed << (measurement.group.empty() ? "" : "[" + measurement.group + "] ")
       << measurement.line << '\n';
  if (!measurement.c || !measurement.failure.empty()) {
    return text.str() + "  FAILED: " + measurement.failure + '\n';
  }
  if (!measurement.settings_hold) {
    text << "  stock ran under other settings than those of the case\n";
  }
  const Work work = measurement.c->op->work(*measurement.c);
  const bool is_compute_bound = processor.floor_us({work.flops, 0, work.tensor_cores}) >
                                processor.floor_us({.bytes = work.bytes});
  const double stock_us = measurement.contenders.front().timing.device_us();
  for (const tuner::Contender& contender : measurement.contenders) {
    if (contender.timing.empty()) {
      text << (contender.verdict == cache::Verdict::kRejected ? "  FAILED " : "  ")
           << contender.candidate.name() << ": " << contender.reason << '\n';
      continue;
    }
    const cache::Finding finding = contender.finding();
    const double reached = is_compute_bound
                               ? work.flops / finding.device_us / 1e6
                               : 100 * work.bytes / finding.device_us / copy_bytes_per_us;
    text << std::setprecision(1) << std::setw(10) << finding.device_us << std::setw(10)
         << finding.host_us << std::setw(10) << std::lround(finding.setup_us)
         << std::setprecision(2) << std::setw(9) << stock_us / finding.device_us << 'x'
         << std::setprecision(1) << (is_compute_bound ? std::setw(8) : std::setw(7)) << reached
         << (is_compute_bound ? " TFLOP/s  " : "% of copy  ") << contender.candidate.name() << '\n';
  }
  return text.str();
}

std::string json_line(const Measurement& measurement, const tuner::Processor& processor) {
  nlohmann::ordered_json line{{"group", measurement.group}};
  if (!measurement.c || !measurement.failure.empty()) {
    line["line"] = measurement.line;
    line["failure"] = measurement.failure;
  } else {
    const Case& c = *measurement.c;
    line["gpu"] = processor.identity().name;
    line["op"] = c.op->name();
    line["case"] = c.text();
    line["floor_us"] = to_hundredths(processor.floor_us(c.op->work(c)));
    line["listing_us"] = std::lround(measurement.listing_us);
    line["laps"] = measurement.contenders.front().timing.count();
    for (std::size_t i = 0; i < measurement.contenders.size(); ++i) {
      const tuner::Contender& contender = measurement.contenders[i];
      if (contender.timing.empty()) {
        line["refused"].push_back(contender.candidate.name());
        continue;
      }
      const cache::Finding finding = contender.finding();
      line[i < measurement.offered ? "offered" : "carried"].push_back(nlohmann::ordered_json::array(
          {contender.candidate.name(), to_hundredths(finding.device_us),
           to_hundredths(finding.host_us), std::lround(finding.setup_us)}));
    }
  }
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace simmer::measure
