#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "tuner/choice/case_state.h"

namespace simmer::tuner {

/// In order of urgency.
enum class TaskKind : std::uint8_t {
  kDecide,    // choose again, now that the cache is loaded or a compiler may run
  kValidate,  // a prediction that is already serving
  kTune,
  kReview  // check a winner in the running job
};

/// The cases waiting for the worker, a bounded number for each chore. Thread-safe.
class Queue {
 public:
  using Item = std::shared_ptr<CaseState>;
  static constexpr std::size_t kCapacity = 1024;

  /// When full, returns the case that had to go: the one called longest ago.
  Item add(TaskKind chore, Item item);
  void remove(TaskKind chore, const Item& item);
  bool is_empty() const;
  std::vector<Item> items(TaskKind chore) const;

 private:
  mutable std::mutex mutex_;
  std::array<std::vector<Item>, 4> items_;
};

}  // namespace simmer::tuner
