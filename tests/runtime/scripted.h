#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "support/planted.h"
#include "support/scripted_clock.h"
#include "tuner/device/processor.h"

namespace simmer::test {

// An op whose implementations take whatever time the test says, on clocks that only the test moves.

/// The device's time, as this thread's stream has it.
inline thread_local double scripted_clock_us = 0;
inline thread_local double scripted_slowdown = 1;
/// What passes before each event, for ops that script no time of their own.
inline std::atomic<double> scripted_launch_us = 0;
/// While it is set, every event fails, as in a CUDA context that a fault has killed.
inline std::atomic<bool> scripted_device_failure = false;
inline constexpr double kStockUs = 40 * tuner::kMillisecond;
inline constexpr double kSetupUs = 2 * kStockUs;
inline thread_local double scripted_setup_us = kSetupUs;
/// How far this thread's stream lags behind it.
inline thread_local double scripted_backlog_us = 0;
inline thread_local bool scripted_room_to_double = true;

class Doubling final : public Op {
 public:
  explicit Doubling(bool records_graph = false)
      : Op({.name = "doubling", .records_graph = records_graph}) {}

  bool accepts(const Case& c) const override { return c.inputs.size() == 1; }
  std::string class_of(const Case& c) const override {
    return std::to_string(c.inputs[0].numel() % classes);
  }
  Work work(const Case& c) const override {
    return {.flops = flops_per_element > 0
                         ? flops_per_element * static_cast<double>(c.inputs[0].numel())
                         : 0};
  }
  Outputs stock(const Call& call) const override {
    const std::int64_t size = call.inputs[0]->numel();
    if (has_slow_setup && size % classes == 0 && is_new_to_this_thread(size)) {
      ScriptedClock::spend(scripted_setup_us);
    }
    scripted_clock_us += scripted_slowdown * kStockUs;
    return {call.inputs[0]->mul(2)};
  }
  std::vector<Probe> probes(const Case& /*c*/) const override { return {{"normal data"}}; }
  void generate(const Case& /*c*/, int /*probe*/, Operands& operands,
                at::Generator& random) const override {
    operands.inputs[0].normal_(0, 1, random);
  }
  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    return {{operands.inputs[0].mul(2)}};
  }
  std::vector<Axis> axes(const Case& c) const override { return {{c.inputs[0].numel(), {0}, {0}}}; }

  std::int64_t classes = 1;
  double flops_per_element = 0;
  bool has_slow_setup = false;  // in class 0

 private:
  bool is_new_to_this_thread(std::int64_t size) const {
    const std::scoped_lock lock(mutex_);
    return seen_.emplace(std::this_thread::get_id(), size).second;
  }

  mutable std::mutex mutex_;
  mutable std::set<std::pair<std::thread::id, std::int64_t>> seen_;
};

/// Takes `share` of stock's time.
inline Body taking(double share, const std::function<at::Tensor(const at::Tensor&)>& compute) {
  return [=](const Call& call, Memory& /*memory*/) -> Outputs {
    scripted_clock_us += scripted_slowdown * share * kStockUs;
    return {compute(*call.inputs[0])};
  };
}

class ScriptedCpu final : public tuner::Processor {
 public:
  static std::unique_ptr<tuner::Processor> make(c10::Device /*device*/) {
    return std::make_unique<ScriptedCpu>();
  }

  c10::Device device() const override { return c10::kCPU; }
  cache::Gpu identity() const override { return {"scripted", 0, 1}; }
  double floor_us(const Work& /*work*/) const override { return kStockUs / 4; }
  double host_share() const override { return 0; }
  bool has_failed() const override { return scripted_device_failure; }
  bool has_room_to_double() const override { return scripted_room_to_double; }
  std::unique_ptr<tuner::Event> make_event() const override { return std::make_unique<Tick>(); }
  at::Generator make_generator(std::uint64_t seed) const override {
    return real_->make_generator(seed);
  }
  void copy(void* to, const void* from, std::int64_t bytes) const override {
    real_->copy(to, from, bytes);
  }

 private:
  /// Slots begin on the job's thread and end on the tuner's, whose clocks differ; they cost
  /// nothing.
  struct Tick final : tuner::Event {
    void place() override {
      TORCH_CHECK(!scripted_device_failure, "an illegal memory access was encountered");
      us = scripted_clock_us += scripted_launch_us;
      clock = &scripted_clock_us;
      backlog_us = scripted_backlog_us;
      wait_us = held_for_us;
    }
    void hold_stream() const override { held_for_us = backlog_us; }
    bool is_reached() const override {
      ScriptedClock::spend(wait_us);
      held_for_us = 0;
      return true;
    }
    double us_since(const Event& earlier) const override {
      const auto& other = dynamic_cast<const Tick&>(earlier);
      return other.clock == clock ? us - other.us : 0;
    }

    static inline thread_local double held_for_us = 0;
    double backlog_us = 0;  // of its own stream
    double wait_us = 0;     // for another stream
    double us = 0;
    const double* clock = nullptr;
  };

  std::unique_ptr<tuner::Processor> real_ = tuner::make_processor(c10::kCPU);
};

}  // namespace simmer::test
