#include "tools/measure/case_list.h"

#include <stdexcept>

#include "references/registry.h"
#include "references/text.h"
#include "tuner/log.h"

namespace simmer::measure {
namespace {

Case parse_case(std::string_view line, c10::Device device) {
  const auto [name, text] = split_once(line, ' ');
  const Op* const op = Registry::built_in().find_op(name);
  if (op == nullptr) {
    throw std::invalid_argument("there is no op '" + std::string(name) + "'");
  }
  Case c = Case::parse(*op, device, text);
  if (!op->accepts(c)) {
    throw std::invalid_argument("the op does not accept this case");
  }
  return c;
}

}  // namespace

std::vector<Measurement> read_cases(std::istream& input, c10::Device device) {
  constexpr std::string_view kGroup = "# group ";
  std::vector<Measurement> measurements;
  std::string group;
  for (std::string line; std::getline(input >> std::ws, line);) {
    if (line.starts_with(kGroup)) {
      group = line.substr(kGroup.size());
    }
    if (line.starts_with('#')) {
      continue;
    }
    Measurement& measurement = measurements.emplace_back(Measurement{group, line});
    try {
      measurement.c = parse_case(line, device);
    } catch (const std::exception& error) {
      measurement.failure = log::summary(error);
    }
  }
  return measurements;
}

}  // namespace simmer::measure
