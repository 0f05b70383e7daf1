#include "tuner/choice/choice.h"

#include <mutex>
#include <utility>

namespace simmer::tuner {
namespace {

std::mutex& epoch_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace

void ChoiceHistory::start_epoch(c10::function_ref<void(Epoch)> define) {
  const std::scoped_lock lock(epoch_mutex());
  define(latest_epoch() + 1);
  latest_epoch_.fetch_add(1, std::memory_order_release);
}

void ChoiceHistory::publish(Choice choice) {
  const std::scoped_lock lock(epoch_mutex());
  auto entry = std::make_unique<Entry>();
  entry->validated = choice.validated;
  entry->choice = std::move(choice);
  entry->since = owned_ ? latest_epoch() + 1 : 0;
  if (owned_ && owned_->choice.candidate != entry->choice.candidate) {
    varies_ = true;
  }
  entry->older = std::move(owned_);
  owned_ = std::move(entry);
  // In this order, whoever can name the epoch also finds the choice.
  newest_.store(owned_.get(), std::memory_order_release);
  if (owned_->since != 0) {
    latest_epoch_.store(owned_->since, std::memory_order_release);
  }
}

void ChoiceHistory::withdraw(const Candidate& candidate, double now) const {
  for (const Entry* entry = &newest(); entry != nullptr; entry = entry->older.get()) {
    if (entry->choice.candidate == candidate) {
      entry->rejected_us = now;
      entry->withdrawn = true;
    }
  }
}

}  // namespace simmer::tuner
