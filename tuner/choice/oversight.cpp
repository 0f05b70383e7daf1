#include "tuner/choice/oversight.h"

#include <utility>

#include "cache/io/deadline.h"
#include "cache/text.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

/// Reached only while the file system hangs.
constexpr std::size_t kMostUnwritten = 4096;

const char* name_of(Evidence evidence) {
  switch (evidence) {
    case Evidence::kPredicted:
      return "predicted";
    case Evidence::kMeasured:
      return "measured";
    default:
      return "default";
  }
}

cache::Change change_of(const Case& c, const Candidate& candidate, const char* reason) {
  return {std::chrono::system_clock::now(), c.op->name(), c.text(), candidate.name(), reason};
}

}  // namespace

Oversight::Oversight(const cache::Locations& locations)
    : cache_(locations.writable.empty() ? locations.frozen : locations.writable),
      files_(cache::with_deadline(std::make_shared<cache::FileSystem>())) {
  if (!locations.writable.empty()) {
    log_.emplace(cache_);
  }
  epochs_.publish({});
}

void Oversight::note_choice(const Case& c, const ChoiceHistory& choices) {
  const ChoiceHistory::Entry& entry = choices.newest();
  const Choice& now = entry.choice;
  const Choice* const before = entry.older ? &entry.older->choice : nullptr;
  const bool was_stock = before == nullptr || !before->plan;
  const bool is_same = was_stock ? !now.plan
                                 : now.plan && now.candidate == before->candidate &&
                                       now.evidence == before->evidence;
  if (log_ && !is_same) {
    const bool is_forced = now.plan && now.evidence == Evidence::kNone;
    note(change_of(c, now.candidate, is_forced ? "forced" : name_of(now.evidence)));
  }
}

void Oversight::note_failure(const Case& c) { note(change_of(c, {}, "failure")); }

void Oversight::note(cache::Change change) {
  const std::scoped_lock lock(mutex_);
  if (log_ && unwritten_.size() < kMostUnwritten) {
    unwritten_.push_back(std::move(change));
    attention_due_us_ = 0;
  }
}

bool Oversight::allows(const Op& op, const Candidate& candidate, Epoch epoch) {
  if (!has_been_asked_.load(std::memory_order_relaxed)) {
    has_been_asked_ = true;
  }
  const Standing* standing = newest_.load(std::memory_order_acquire);
  while (standing != nullptr && standing->since > epoch) {
    standing = standing->older;
  }
  if (standing == nullptr) {
    return true;
  }
  const auto& [is_off, bans] = standing->orders;
  return !is_off &&
         (bans.empty() || !bans.contains(op.name() + "=" + candidate.implementation_name()));
}

bool Oversight::is_off() const {
  const Standing* const standing = newest_;
  return standing != nullptr && standing->orders.is_off;
}

bool Oversight::wants_attention() {
  const double now = coarse_now_us();
  double due = attention_due_us_.load(std::memory_order_relaxed);
  return now >= due && attention_due_us_.compare_exchange_strong(due, now + kPollUs);
}

void Oversight::attend() {
  // Half the period, or a visit that comes a little early would double the wait.
  if (const double now = coarse_now_us(); !cache_.empty() && now >= read_due_us_) {
    read_due_us_ = now + (kPollUs / 2);
    read_orders();
  }
  std::unique_lock lock(mutex_);
  const std::vector<cache::Change> changes = std::exchange(unwritten_, {});
  lock.unlock();
  try {
    if (log_ && !changes.empty()) {
      log_->append(*files_, changes);
    }
  } catch (const std::exception& error) {
    // No warning, since the store gives one for a cache that cannot be written.
    log::info("cannot log the changes of choice: " + cache::cause_of(error));
  }
}

void Oversight::read_orders() {
  try {
    obey(cache::Orders::read(*files_, cache_));
    could_read_ = true;
  } catch (const std::exception& error) {
    if (could_read_) {
      log::warn(cache::unusable_text(cache_, cache::cause_of(error)));
    }
  }
}

void Oversight::obey(cache::Orders orders) {
  const Standing* const older = newest_;
  if (orders == (older != nullptr ? older->orders : cache::Orders())) {
    return;
  }
  const std::string text = orders.text();
  // Those that a job finds at its start hold for all of it.
  const Epoch since = has_been_asked_ ? ChoiceHistory::latest_epoch() + 1 : 0;
  newest_ = standings_.emplace_back(new Standing{std::move(orders), since, older}).get();
  epochs_.publish({});
  log::warn("by the orders in " + cache_.string() + ", Simmer is now " + text);
  note({.time = std::chrono::system_clock::now(), .reason = text});
}

}  // namespace simmer::tuner
