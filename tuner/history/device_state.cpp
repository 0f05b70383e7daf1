#include "tuner/history/device_state.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <utility>

#include "cache/format/record_json.h"
#include "cache/host.h"
#include "tuner/history/record_status.h"

namespace simmer::tuner {

DeviceState::DeviceState(std::unique_ptr<Processor> processor, const Registry& registry,
                         Clock clock)
    : processor_(std::move(processor)), registry_(registry), clock_(clock) {}

void DeviceState::load(Storage& storage, const std::atomic<bool>& stopping) {
  const std::uint64_t revision = registry_.revision();
  const auto announce = c10::make_scope_exit([&] {
    const std::scoped_lock lock(mutex_);
    loaded_revision_ = revision;
    load_ended_.notify_all();
  });
  if (loaded_revision_ == 0) {
    loader_.read(storage, stopping);
    has_all_records_ = storage.store().has_read_all();
  }
  loader_.train(loaded_revision_, stopping);
}

bool DeviceState::await_load(double timeout_us) {
  std::unique_lock lock(mutex_);
  return clock_.wait(load_ended_, lock, timeout_us, [&] { return is_loaded(); });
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
  record.speedup = winner == 0 || cost_us(winner) == 0 ? 1 : cost_us(0) / cost_us(winner);
  record.findings = std::move(findings);
  const Work work = state.c.op->work(state.c);
  record.flops = work.flops;
  record.bytes = work.bytes;
  record.floor_us = processor_->floor_us(work);
  cache::round_readings(record);
  predictor_.learn(state.classified(), records_.add(*state.c.op, record, false).results,
                   record.calls_per_case);
  return record;
}

cache::Record DeviceState::untuned_record(const CaseState& state, const Case& c) const {
  const bool is_one_off = state.class_activity->keeps_changing() && !state.is_recurring();
  return {.gpu = processor_->identity(),
          .torch = torch_version(),
          .op = c.op->name(),
          .case_text = c.text(),
          .class_text = state.class_activity->class_text,
          .time = cache::ms_since_1970(),
          .calls_per_second = state.activity.calls_per_us(clock_.coarse_now_us()) * kSecond,
          .calls_per_case =
              is_one_off ? state.class_activity->calls_per_case() : state.notes.calls_per_case};
}

std::shared_ptr<ClassActivity> DeviceState::activity_of(const Case& c, double now) {
  const std::string class_text = c.op->class_of(c);
  const std::scoped_lock lock(mutex_);
  auto& activity = classes_[c.op->name() + " " + class_text];
  if (!activity) {
    activity = std::make_shared<ClassActivity>(class_text, now);
  }
  return activity;
}

DeviceState& Devices::at(c10::Device device) {
  const std::pair key(device.type(), device.index());
  const std::scoped_lock lock(mutex_);
  if (!states_.contains(key)) {
    states_.try_emplace(key, make_processor_(device), registry_, clock_);
  }
  return states_.at(key);
}

std::vector<DeviceState*> Devices::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<DeviceState*> all(states_.size());
  std::ranges::transform(states_, all.begin(), [](auto& each) { return &each.second; });
  return all;
}

}  // namespace simmer::tuner
