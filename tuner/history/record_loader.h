#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "tuner/device/clock.h"
#include "tuner/history/record_index.h"
#include "tuner/history/storage.h"

namespace simmer::tuner {

/// Brings a store's records to one processor's index and predictor. For the worker alone.
/// The work ends early once `stopping` is set, since the process may be exiting.
class RecordLoader {
 public:
  RecordLoader(const Processor& processor, const Registry& registry, RecordIndex& index,
               Predictor& predictor, Clock clock)
      : processor_(processor),
        registry_(registry),
        index_(index),
        predictor_(predictor),
        clock_(clock) {}

  /// Fills the index, and complains about a read-only location of which nothing serves.
  void read(Storage& storage, const std::atomic<bool>& stopping);
  /// Trains the predictor on the ops that the registry has changed after `revision`.
  void train(std::uint64_t revision, const std::atomic<bool>& stopping);
  /// If it is time, does both for what others have stored since. True if it has looked, and this or
  /// an earlier look has brought news.
  bool poll(cache::Store& store, const std::atomic<bool>& stopping);

 private:
  /// How a read-only location fits this job.
  struct Fit {
    bool serves = false;
    std::optional<cache::Record> nearest_miss;
  };

  bool is_from_here(const cache::Record& record) const;
  bool may_serve(const cache::Record& record) const;
  void note(Fit& fit, const cache::Record& record) const;
  void complain_if_stale(const std::map<std::filesystem::path, Fit>& fits,
                         cache::Store& store) const;
  void keep_as_advice(cache::Record record);
  void advise(const Op& op, const cache::Record& record);
  void with_case(const Op& op, const std::string& case_text,
                 c10::function_ref<void(const Classified&)> body) const;
  void plan_next_look(double started_us);

  const Processor& processor_;
  const Registry& registry_;
  RecordIndex& index_;
  Predictor& predictor_;
  const Clock clock_;
  cache::Gpu identity_;  // from read() on
  cache::Bookmarks bookmarks_;
  /// From a like GPU or another torch: the newest record of each op and class.
  std::map<std::pair<std::string, std::string>, cache::Record> advice_;
  double next_look_us_ = 0;
  bool has_had_news_ = false;
};

}  // namespace simmer::tuner
