#pragma once

#include <string_view>

#include "references/core/case.h"

namespace simmer::runtime {

/// Reads "OP CASE". Throws std::invalid_argument unless it is a case that its op accepts.
Case parse_case(std::string_view line, c10::Device device);

/// Sets torch's process-wide settings, such as TF32, to those that the case names. Throws if it
/// names some that torch cannot have.
void apply_settings(const Case& c);

/// The case that the same call gives on the device at hand. Only attention differs, whose case
/// names the backend that stock picks.
Case as_met_here(Case c);

}  // namespace simmer::runtime
