#include "tools/measure/case_list.h"

#include <set>
#include <sstream>
#include <stdexcept>

#include "references/registry.h"
#include "references/text.h"
#include "tuner/log.h"

namespace simmer::measure {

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

std::vector<Measurement> read_cases(const std::string& text, c10::Device device) {
  constexpr std::string_view kGroup = "# group ";
  std::vector<Measurement> measurements;
  std::string group;
  std::istringstream input(text);
  for (std::string line; std::getline(input >> std::ws, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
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

std::string built_in_cases(c10::DeviceType device) {
  if (device == c10::kCUDA) {
    return
#include "tools/measure/cases/cuda.txt.inc"
        ;
  }
  return
#include "tools/measure/cases/cpu.txt.inc"
      ;
}

void keep_only(std::string_view op_or_family, std::vector<Measurement>& measurements) {
  std::set<std::string> families;
  std::erase_if(measurements, [&](const Measurement& measurement) {
    if (!measurement.c) {
      return split_once(measurement.line, ' ').first != op_or_family;
    }
    const Op& op = *measurement.c->op;
    families.insert(family_of(op));
    return op.name() != op_or_family && family_of(op) != op_or_family;
  });
  if (measurements.empty()) {
    std::string known;
    for (const std::string& family : families) {
      known += (known.empty() ? "; there are some of " : ", ") + family;
    }
    throw std::invalid_argument("there are no cases of '" + std::string(op_or_family) + "'" +
                                known);
  }
}

}  // namespace simmer::measure
