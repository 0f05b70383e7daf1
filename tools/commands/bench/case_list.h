#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/custom/case_settings.h"
#include "tools/commands/bench/measurement.h"

namespace simmer::measure {

using runtime::parse_case;

/// Reads lines of the form "OP CASE", and rows of `simmer cache list`. "# group NAME" labels those
/// that follow; other comments and blank lines are skipped. A bad line becomes a measurement that
/// has failed.
std::vector<Measurement> read_cases(const std::string& text, c10::Device device);

/// The list that `simmer bench` runs unless it is given another.
std::string built_in_cases(c10::DeviceType device);

/// Keeps the cases of one op or family. Throws if there are none.
void keep_only(std::string_view op_or_family, const std::string& list_name,
               std::vector<Measurement>& measurements);

}  // namespace simmer::measure
