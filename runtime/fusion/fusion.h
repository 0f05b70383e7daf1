#pragma once

#include <c10/core/DispatchKeySet.h>
#include <c10/util/FunctionRef.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/fusion/instruction.h"
#include "tuner/tuner.h"

/// Fusion in this process: the gate, the recorder and its ticker. Thread-safe.
namespace simmer::fusion {

/// Opens the gate, and returns why ops could not be fused, if there is a reason. For a process that
/// does not call start(), and before CUDA has a context.
std::string try_gate(const tuner::Settings& settings);

/// Once, before CUDA has a context. Starts no thread. False if it stays off.
bool start(tuner::Tuner& tuner, const tuner::Settings& settings);
/// Launches what is held, and holds nothing more.
void stop();
/// For a forked child, which has no GPU and may have inherited any lock.
void abandon();
/// For a forked child that is served, and has made its tuner anew.
void renew(tuner::Tuner& tuner);

/// Why ops go one by one; empty while they may be fused.
std::string obstacle();
/// The cases of the chains that have been found.
std::vector<std::shared_ptr<tuner::CaseState>> states();

/// Whether this thread's next elementwise op on the GPU should be offered to serve().
bool wants();
void serve(std::span<const Callee> callees, chain::Invocation* call,
           c10::function_ref<void()> pass_on);
/// For the calls of anchors. Null while nothing is fused; else it lives as long as the process.
chain::Host* host();

}  // namespace simmer::fusion
