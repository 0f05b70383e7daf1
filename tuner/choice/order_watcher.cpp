#include "tuner/choice/order_watcher.h"

#include <utility>

#include "cache/text.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

constexpr double kOrdersPeriodUs = 3 * kSecond;

}  // namespace

OrderWatcher::OrderWatcher(const cache::Locations& locations, cache::FileSystem& files,
                           ChoiceLogger& logger, Clock clock)
    : clock_(clock),
      cache_(locations.writable.empty() ? locations.frozen : locations.writable),
      files_(files),
      logger_(logger) {}

bool OrderWatcher::allows(const Op& op, const Candidate& candidate, Epoch epoch) {
  if (!has_been_asked_.load(std::memory_order_relaxed)) {
    has_been_asked_ = true;
  }
  const Version* version = newest_.load(std::memory_order_acquire);
  while (version != nullptr && version->since > epoch) {
    version = version->older;
  }
  if (version == nullptr) {
    return true;
  }
  const auto& [is_off, bans] = version->orders;
  return !is_off &&
         (bans.empty() || !bans.contains(op.name() + "=" + candidate.implementation_name()));
}

bool OrderWatcher::is_off() const {
  const Version* const version = newest_;
  return version != nullptr && version->orders.is_off;
}

bool OrderWatcher::claim_poll() {
  const double now = clock_.coarse_now_us();
  double due = wake_due_us_.load(std::memory_order_relaxed);
  return now >= due && wake_due_us_.compare_exchange_strong(due, now + kOrdersPeriodUs);
}

void OrderWatcher::poll() {
  const double now = clock_.coarse_now_us();
  if (cache_.empty() || now < read_due_us_) {
    return;
  }
  // Half the period, or a visit that comes a little early would double the wait.
  read_due_us_ = now + (kOrdersPeriodUs / 2);
  try {
    obey(cache::Orders::read(files_, cache_));
    could_read_ = true;
  } catch (const std::exception& error) {
    if (could_read_) {
      log::warn(cache::unusable_text(cache_, cache::cause_of(error)));
    }
  }
}

void OrderWatcher::obey(cache::Orders orders) {
  const Version* const older = newest_;
  if (orders == (older != nullptr ? older->orders : cache::Orders())) {
    return;
  }
  const std::string text = orders.text();
  ChoiceHistory::start_epoch([&](Epoch epoch) {
    // Those that a job finds at its start hold for all of it.
    const Epoch since = has_been_asked_ ? epoch : 0;
    newest_ = versions_.emplace_back(new Version{std::move(orders), since, older}).get();
  });
  log::warn("by the orders in " + cache_.string() + ", Simmer is now " + text);
  logger_.note_orders(text);
}

}  // namespace simmer::tuner
