#pragma once

#include <atomic>
#include <cstdint>

#include "references/core/call.h"

namespace simmer::runtime {

/// Tells which calls other ranks may make on the same data, and so must get the same bits for.
///
/// Ranks exchange nothing for Simmer, so every call counts as shared unless it is known to be this
/// rank's own: part of a pass through DDP or FSDP, in a job that has been seen to average gradients
/// over all its ranks and to exchange no activations. Thread-safe.
class Ranks {
 public:
  /// One call of a collective.
  struct Collective {
    enum class Kind : std::uint8_t { kAllReduce, kReduceScatter, kOther };

    Kind kind = Kind::kOther;
    int ranks = 1;
    /// Parameters, gradients and statistics travel in flat buffers without a graph.
    bool is_flat = true;
    bool has_graph = false;
  };

  /// Follows the passes of DDP and FSDP on this thread. Without it, the thread's calls are shared.
  static void watch_phases();
  /// The launcher has started `count` ranks, or the job has made a process group of that many.
  static void note_group(int count);
  /// On the thread that calls it.
  static void note_collective(const Collective& collective);

  static bool are_several() { return count_.load(std::memory_order_relaxed) > 1; }
  /// For a call that this thread is making now, in a job of several ranks.
  static bool may_share(const Call& call);

 private:
  static inline std::atomic<int> count_ = 1;
};

}  // namespace simmer::runtime
