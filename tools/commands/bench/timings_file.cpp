#include "tools/measure/timings_file.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace simmer::measure {
namespace {

double to_hundredths(double value) { return std::round(value * 100) / 100; }

}  // namespace

std::string timings_line(const Measurement& measurement, const tuner::Processor& processor) {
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
      const tuner::TrialEntry& contender = measurement.contenders[i];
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
