#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "tuner/choice/case_state.h"
#include "tuner/device/processor.h"
#include "tuner/history/predictor.h"
#include "tuner/history/record_index.h"
#include "tuner/trial/slot.h"

namespace simmer::cache {
class Store;
}

namespace simmer::tuner {

class RecordLoader;

/// One processor and all that the tuner knows about it. Thread-safe.
class DeviceState {
 public:
  DeviceState(std::unique_ptr<Processor> processor, const Registry& registry);
  ~DeviceState();

  Processor& processor() const { return *processor_; }
  Slot& slot() { return slot_; }
  Predictor& predictor() { return predictor_; }
  const Predictor& predictor() const { return predictor_; }
  const RecordIndex& records() const { return records_; }

  /// Takes in the store's records. One thread at a time; it ends early once `stopping` is set.
  void load(cache::Store& store, const std::atomic<bool>& stopping);
  /// Now and then, takes in what other processes have stored since. True after a look, if this or
  /// an earlier one has brought news.
  bool catch_up(cache::Store& store, const std::atomic<bool>& stopping);
  /// False again after an addition to the registry, until the records of its op are taken in.
  bool is_loaded() const { return loaded_revision_ == registry_.revision(); }
  bool await_load(double timeout_us);
  /// Once it is loaded: whether the store could read all that it holds.
  bool has_all_records() const { return has_all_records_; }

  /// Takes in the findings of a trial, and returns their record. The first one is stock's.
  cache::Record learn(const CaseState& state, std::vector<cache::Finding> findings,
                      std::size_t winner);

  /// The record of `c`, which is the state's case or its inexact twin, before any trial.
  cache::Record untuned_record(const CaseState& state, const Case& c) const;

  std::shared_ptr<ClassActivity> activity_of(const std::string& class_key, double now);

 private:
  std::unique_ptr<Processor> processor_;
  const Registry& registry_;
  Slot slot_;
  Predictor predictor_;
  RecordIndex records_;
  std::unique_ptr<RecordLoader> intake_;

  std::mutex mutex_;
  std::condition_variable load_ended_;
  std::atomic<std::uint64_t> loaded_revision_ = 0;
  std::atomic<bool> has_all_records_ = false;
  std::unordered_map<std::string, std::shared_ptr<ClassActivity>> classes_;
};

}  // namespace simmer::tuner
