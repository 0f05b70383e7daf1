#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace simmer::steps {

/// What tells one step from the next, from the weakest sign to the strongest.
enum class Sign : std::uint8_t { kSequence, kBackward, kOptimizer };

struct Boundary {
  bool operator==(const Boundary&) const = default;

  Sign sign;
  /// The steps that have ended in a row. 0 means that earlier boundaries no longer count.
  std::int64_t steps;
};

/// Tells from a job's calls where its steps end, by the strongest sign that the job has shown.
/// Not thread-safe.
class StepFinder {
 public:
  /// A node of the graph that `forward_thread` made is running.
  void on_backward(std::uint64_t forward_thread);
  /// Only the first optimizer after a backward pass ends a step.
  std::optional<Boundary> on_optimizer();
  /// Before an op that is part of no other op and of no backward pass. `op` is its name's hash.
  std::optional<Boundary> on_call(std::uint64_t thread, std::size_t op);

 private:
  static constexpr std::size_t kFewestCalls = 64;
  static constexpr std::size_t kMostCalls = 1 << 18;
  static constexpr std::size_t kFewestRepeats = 4;

  Boundary count(Sign sign);
  bool follows(std::uint64_t thread);
  bool ends_sequence(std::size_t op);
  void search();

  Boundary last_{Sign::kSequence, -1};
  std::optional<std::uint64_t> forward_thread_;  // from a backward pass until its boundary

  std::uint64_t followed_thread_ = 0;
  std::size_t calls_of_others_ = 0;  // since the last of that thread
  std::vector<std::size_t> calls_;
  std::size_t next_search_ = kFewestCalls;
  std::vector<std::size_t> sequence_;
  std::size_t place_ = 0;
  bool has_gradients_ = false;  // that no optimizer has used
};

}  // namespace simmer::steps
