#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>

#include "references/core/op.h"

namespace simmer::chain {
struct Launch;
struct Program;
}  // namespace simmer::chain

/// What the rest of the runtime tells `simmer profile`. It need do so only while that is recording.
namespace simmer::profile {

inline std::atomic<bool> takes_notes = false;

inline bool is_recording() { return takes_notes.load(std::memory_order_relaxed); }

/// This thread's innermost op is that call, and `serve` returns whether it left stock.
bool note_routed(const Op& op, const Call& call, c10::function_ref<bool()> serve);
/// This thread's innermost op will be launched with a chain.
void note_held() noexcept;
/// Has `make` launch a chain. May run inside a call of the driver.
int note_chain(const chain::Program& program, const chain::Launch& launch,
               c10::function_ref<int()> make) noexcept;

}  // namespace simmer::profile
