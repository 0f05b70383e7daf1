#pragma once

#include <ostream>
#include <string>

#include "tools/command/capture.h"
#include "tools/doctor/check.h"

/// The parts of `simmer doctor` that need no torch in this process.
namespace simmer::doctor {

/// Each location of the cache: what it holds, and whether jobs can use it.
void check_cache(Checks& checks);

/// Each runs a small job under `simmer run`.
void check_libtorch_call(Checks& checks);
/// With an empty `python` it takes the one on PATH, which then need not have torch.
void check_python_call(Checks& checks, const std::string& python);

/// Why a child failed, with its own last word on it.
std::string failure_of(const command::Captured& run);

void print_report(const Checks& checks, std::ostream& out);

}  // namespace simmer::doctor
