#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "tuner/choice/case_state.h"
#include "tuner/history/record_loader.h"

namespace simmer::tuner {

/// One processor and all that the tuner knows about it. Thread-safe.
class DeviceState {
 public:
  DeviceState(std::unique_ptr<Processor> processor, const Registry& registry, Clock clock = {});

  Processor& processor() const { return *processor_; }
  Slot& slot() { return slot_; }
  Predictor& predictor() { return predictor_; }
  const RecordIndex& records() const { return records_; }

  /// Takes in the stored records. One thread at a time; it ends early once `stopping` is set.
  void load(Storage& storage, const std::atomic<bool>& stopping);
  /// As RecordLoader::poll(), once it is loaded.
  bool poll(cache::Store& store, const std::atomic<bool>& stopping) {
    return is_loaded() && loader_.poll(store, stopping);
  }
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

  /// Of the case's class.
  std::shared_ptr<ClassActivity> activity_of(const Case& c, double now);

 private:
  std::unique_ptr<Processor> processor_;
  const Registry& registry_;
  const Clock clock_;
  Slot slot_{*processor_, clock_};
  Predictor predictor_{*processor_};
  RecordIndex records_{registry_};
  RecordLoader loader_{*processor_, registry_, records_, predictor_, clock_};

  std::mutex mutex_;
  std::condition_variable load_ended_;
  std::atomic<std::uint64_t> loaded_revision_ = 0;
  std::atomic<bool> has_all_records_ = false;
  std::unordered_map<std::string, std::shared_ptr<ClassActivity>> classes_;
};

using ProcessorFactory = std::function<std::unique_ptr<Processor>(c10::Device)>;

/// The devices that the job has used. Thread-safe.
class Devices {
 public:
  Devices(ProcessorFactory make_processor, const Registry& registry, Clock clock)
      : make_processor_(std::move(make_processor)), registry_(registry), clock_(clock) {}

  /// Adds the device if it is new, and then throws if it cannot be used.
  DeviceState& at(c10::Device device);
  DeviceState& of(const CaseState& state) { return at(state.c.device); }
  std::vector<DeviceState*> all();

 private:
  const ProcessorFactory make_processor_;
  const Registry& registry_;
  const Clock clock_;
  std::mutex mutex_;
  std::map<std::pair<c10::DeviceType, c10::DeviceIndex>, DeviceState> states_;
};

}  // namespace simmer::tuner
