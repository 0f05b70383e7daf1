#pragma once

#include <cstdint>
#include <unordered_map>

#include "references/core/call.h"
#include "tuner/choice/choice.h"
#include "tuner/device/clock.h"

namespace simmer::runtime {

/// Lets checkpointed passes end as they began when their choice is withdrawn. For one thread.
///
/// A rejected choice goes on serving checkpointed regions until their thread takes up a new epoch.
/// One that threw cannot, so each thread notes the call at which stock took over, and a
/// recomputation hands over at the same call.
class Checkpoints {
 public:
  using Entry = tuner::ChoiceHistory::Entry;

  explicit Checkpoints(tuner::Clock clock) : clock_(clock) {}

  /// Whether the recomputation of a non-reentrant checkpoint is making this call.
  static bool is_repeating();
  /// Whether stock may serve a call whose plan has just thrown. It may not where it would hand a
  /// checkpoint other tensors than the first run saved, which could pass for those.
  static bool allows_handover(const Call& call);

  /// For each call that the entry's plan is about to serve.
  void note_call(const Entry& entry, const Call& call);
  /// Withdraws the entry, whose plan has thrown in the call that was noted last.
  void note_failure(const Entry& entry, const Call& call);
  /// Whether a withdrawn entry must serve this call all the same.
  bool needs(const Entry& entry, const Call& call);

 private:
  /// One run of one non-reentrant region.
  struct Region {
    const void* hooks = nullptr;
    std::uint64_t node = 0;  // the running one, in a recomputation
    std::uint64_t pass = 0;  // since the hooks' address is reused

    bool operator==(const Region&) const = default;
  };

  /// One entry's calls in it.
  struct Use {
    std::uint64_t first_node = 0;
    std::int64_t calls = 0;
    bool holds_handover = false;
  };

  Use& use_of(const Entry& entry, const Call& call);
  void hand_over(const Entry& entry, const Call& call);

  Region region_;
  std::unordered_map<const Entry*, Use> uses_;
  const tuner::Clock clock_;
};

}  // namespace simmer::runtime
