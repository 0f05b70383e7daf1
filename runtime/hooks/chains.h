#pragma once

#include <ATen/core/boxing/KernelFunction.h>

#include <string>

#include "tuner/settings.h"

namespace simmer::runtime {

/// Offers the calls of all elementwise functions to fusion, but for the ops that the user forces.
void install_chain_hooks(const tuner::Settings& settings);

/// Whether the operator's kernel at BackendSelect is one of those.
bool has_chain_hook(const std::string& name);
/// The operator's hook then passes on to `kernel` what fusion does not hold. If `kernel` is for a
/// user's implementations, it gets every call. No thread may be calling the operator.
void put_behind_chain_hook(const std::string& name, const c10::KernelFunction& kernel,
                           bool is_users);

}  // namespace simmer::runtime
