#include "tuner/schedule/queue.h"

#include <algorithm>

namespace simmer::tuner {

void Queue::add(TaskKind kind, Item item) {
  Item dropped;  // outlasts the lock, since letting go of a case takes another
  std::unique_lock lock(mutex_);
  auto& items = items_.at(static_cast<std::size_t>(kind));
  const bool is_new = std::ranges::find(items, item) == items.end();
  if (is_new && items.size() < kCapacity) {
    items.push_back(std::move(item));
  } else if (is_new) {
    const auto last_call = [](const Item& other) { return other->activity.last_tick_us(); };
    dropped = std::exchange(*std::ranges::min_element(items, {}, last_call), std::move(item));
  }
  lock.unlock();
  if (dropped && (kind == TaskKind::kDecide || kind == TaskKind::kValidate)) {
    // It must not go on unvalidated or undecided. If it comes back, it starts afresh.
    dropped->retired = true;
  }
  wake_();
}

void Queue::remove(TaskKind kind, const Item& item) {
  const std::scoped_lock lock(mutex_);
  std::erase(items_.at(static_cast<std::size_t>(kind)), item);
}

bool Queue::is_empty() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(items_, [](const auto& items) { return items.empty(); });
}

std::size_t Queue::size(TaskKind kind) const {
  const std::scoped_lock lock(mutex_);
  return items_.at(static_cast<std::size_t>(kind)).size();
}

std::vector<Queue::Item> Queue::items(TaskKind kind) const {
  const std::scoped_lock lock(mutex_);
  return items_.at(static_cast<std::size_t>(kind));
}

void Queue::add_untuned(Item item) {
  std::unique_lock lock(mutex_);
  if (untuned_so_far_ < kMostUntuned) {
    ++untuned_so_far_;
    untuned_.push_back(std::move(item));
    lock.unlock();
    wake_();
  }
}

std::vector<Queue::Item> Queue::take_untuned() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(untuned_, {});
}

std::future<void> RequestQueue::add(std::function<void()> work) {
  std::packaged_task<void()> request(std::move(work));
  std::future<void> done = request.get_future();
  const std::scoped_lock lock(mutex_);
  if (!is_closed_) {
    waiting_.push_back(std::move(request));
  }
  return done;
}

bool RequestQueue::run_next() {
  std::unique_lock lock(mutex_);
  if (waiting_.empty()) {
    return false;
  }
  std::packaged_task<void()> request = std::move(waiting_.front());
  waiting_.pop_front();
  lock.unlock();
  request();
  return true;
}

void RequestQueue::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  waiting_.clear();
}

}  // namespace simmer::tuner
