#include "tuner/schedule/queue.h"

#include <algorithm>
#include <utility>

namespace simmer::tuner {

Queue::Item Queue::add(TaskKind chore, Item item) {
  const std::scoped_lock lock(mutex_);
  auto& items = items_.at(static_cast<std::size_t>(chore));
  if (std::ranges::find(items, item) != items.end()) {
    return nullptr;
  }
  if (items.size() < kCapacity) {
    items.push_back(std::move(item));
    return nullptr;
  }
  const auto last_call = [](const Item& other) { return other->activity.last_tick_us(); };
  return std::exchange(*std::ranges::min_element(items, {}, last_call), std::move(item));
}

void Queue::remove(TaskKind chore, const Item& item) {
  const std::scoped_lock lock(mutex_);
  std::erase(items_.at(static_cast<std::size_t>(chore)), item);
}

bool Queue::is_empty() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(items_, [](const auto& items) { return items.empty(); });
}

std::vector<Queue::Item> Queue::items(TaskKind chore) const {
  const std::scoped_lock lock(mutex_);
  return items_.at(static_cast<std::size_t>(chore));
}

}  // namespace simmer::tuner
