#include "tuner/history/device_state.h"

#include <c10/util/ScopeExit.h>
#include <torch/version.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "cache/format/record_json.h"
#include "tuner/history/record_loader.h"
#include "tuner/trial/timing.h"

namespace simmer::tuner {

DeviceState::DeviceState(std::unique_ptr<Processor> processor, const Registry& registry)
    : processor_(std::move(processor)),
      registry_(registry),
      slot_(*processor_),
      predictor_(*processor_),
      records_(registry),
      intake_(std::make_unique<RecordLoader>(*processor_, registry, records_, predictor_)) {}

DeviceState::~DeviceState() = default;

void DeviceState::load(cache::Store& store, const std::atomic<bool>& stopping) {
  const std::uint64_t revision = registry_.revision();
  const auto announce = c10::make_scope_exit([&] {
    const std::scoped_lock lock(mutex_);
    loaded_revision_ = revision;
    load_ended_.notify_all();
  });
  if (loaded_revision_ == 0) {
    intake_->read(store, stopping);
    has_all_records_ = store.has_read_all();
  }
  intake_->teach(loaded_revision_, stopping);
}

bool DeviceState::catch_up(cache::Store& store, const std::atomic<bool>& stopping) {
  return is_loaded() && intake_->catch_up(store, stopping);
}

bool DeviceState::await_load(double timeout_us) {
  std::unique_lock lock(mutex_);
  return load_ended_.wait_for(lock, as_duration(timeout_us), [&] { return is_loaded(); });
}

cache::Record DeviceState::learn(const CaseState& state, std::vector<cache::Finding> findings,
                                 std::size_t winner) {
  const auto cost_us = [&](std::size_t i) {
    return cost_of(findings.at(i).device_us, findings.at(i).host_us);
  };
  cache::Record record = untuned_record(state, state.c);
  // A stored record may come from a machine whose clock is ahead.
  record.time = std::max(record.time, records_.time_after_newest(state.c));
  record.winner = cache::candidate_name(findings.at(winner));
  record.speedup = winner == 0 ? 1 : cost_us(0) / cost_us(winner);
  record.findings = std::move(findings);
  const Work work = state.c.op->work(state.c);
  record.flops = work.flops;
  record.bytes = work.bytes;
  record.floor_us = processor_->floor_us(work);
  cache::round_readings(record);
  predictor_.learn({state.c, state.class_text}, records_.add(*state.c.op, record, false).results);
  return record;
}

cache::Record DeviceState::untuned_record(const CaseState& state, const Case& c) const {
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  return {.gpu = processor_->identity(),
          .torch = TORCH_VERSION,
          .op = c.op->name(),
          .case_text = c.text(),
          .class_text = state.class_text,
          .time = std::chrono::duration_cast<std::chrono::milliseconds>(since_1970).count(),
          .calls_per_second = state.activity.calls_per_us(coarse_now_us()) * kSecond};
}

std::shared_ptr<ClassActivity> DeviceState::activity_of(const std::string& class_key, double now) {
  const std::scoped_lock lock(mutex_);
  auto& activity = classes_[class_key];
  if (!activity) {
    activity = std::make_shared<ClassActivity>(now);
  }
  return activity;
}

}  // namespace simmer::tuner
