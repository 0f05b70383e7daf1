#include "tuner/stats/choice_logger.h"

#include <utility>

#include "tuner/stats/log.h"

namespace simmer::tuner {

ChoiceLogger::ChoiceLogger(const std::filesystem::path& cache, cache::FileSystem& files,
                           std::function<void()> wake)
    : files_(files), wake_(std::move(wake)) {
  if (!cache.empty()) {
    log_.emplace(cache);
  }
}

void ChoiceLogger::note_choice(const Case& c, const ChoiceHistory& choices) {
  const ChoiceHistory::Entry& entry = choices.newest();
  const Choice& now = entry.choice;
  const Choice* const before = entry.older ? &entry.older->choice : nullptr;
  const bool was_stock = before == nullptr || !before->plan;
  const bool is_same = was_stock ? !now.plan
                                 : now.plan && now.candidate == before->candidate &&
                                       now.evidence == before->evidence;
  if (!log_ || is_same) {
    return;
  }
  if (now.evidence == Evidence::kNone) {
    note(c, now.candidate, now.plan ? "forced" : "default");
  } else {
    note(c, now.candidate, now.evidence == Evidence::kPredicted ? "predicted" : "measured");
  }
}

void ChoiceLogger::note(const Case& c, const Candidate& candidate, const char* reason) {
  add({{}, c.op->name(), c.text(), candidate.name(), reason});
}

void ChoiceLogger::add(cache::Change change) {
  constexpr std::size_t kMostUnwritten = 4096;  // reached only while the file system hangs
  change.time = std::chrono::system_clock::now();
  std::unique_lock lock(mutex_);
  if (log_ && unwritten_.size() < kMostUnwritten) {
    unwritten_.push_back(std::move(change));
    lock.unlock();
    wake_();
  }
}

void ChoiceLogger::flush() try {
  std::unique_lock lock(mutex_);
  const std::vector<cache::Change> changes = std::exchange(unwritten_, {});
  lock.unlock();
  if (log_ && !changes.empty()) {
    log_->append(files_, changes);
  }
} catch (const std::exception& error) {
  // No warning, since the store gives one for a cache that cannot be written.
  log::info("cannot log the changes of choice: " + cache::cause_of(error));
}

}  // namespace simmer::tuner
