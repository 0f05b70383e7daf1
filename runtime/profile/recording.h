#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "runtime/profile/work.h"

namespace simmer::profile {

/// A call of an op, a run of a backward pass's node, or a launch of a chain, or of a kernel
/// outside any op.
struct Entry {
  enum class Kind : std::uint8_t { kOp, kNode, kChain, kKernel };

  Kind kind = Kind::kOp;
  std::string name;
  Entry* caller = nullptr;
  /// The thread that made the nodes, and their sequence numbers: a node's own, or those of an op's.
  std::uint64_t thread = 0;
  std::int64_t first_node = 0;
  std::int64_t end_node = 0;

  std::optional<AtenCall> call;
  bool has_plain_tensors = true;
  bool is_recomputed = false;
  bool is_routed = false;
  bool is_served = false;
  bool is_held = false;
  std::optional<Case> c;  // if the router could make one

  // Of a chain.
  std::optional<Work> work;
  std::int64_t elements = 0;

  /// The time of each kernel that it launched itself. On the CPU, its own time under no name.
  std::map<std::string, double> us;
};

struct Recording {
  /// Callers come first.
  std::deque<Entry> entries;
  double busy_us = 0;  // in which at least one kernel ran
};

/// These record all threads' calls, with torch's profiler for the times. One recording at a time.
namespace recording {

/// Must come before the op in whose callback start() is called, or that op would be missed.
void prepare(c10::Device device);
void start();
/// Empty without start(), or if a profile of the job's own has displaced ours.
std::optional<Recording> finish();
/// Ends any recording for good. Torch crashes in a process that exits with its profiler running.
void abandon();

}  // namespace recording
}  // namespace simmer::profile
