#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <functional>

#include "runtime/scripted.h"
#include "runtime/serve/call_router.h"

namespace simmer::test {

/// A cache folder that lasts for one test.
class TemporaryCache {
 public:
  TemporaryCache() { std::filesystem::remove_all(path_); }
  ~TemporaryCache() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryCache(const TemporaryCache&) = delete;
  TemporaryCache& operator=(const TemporaryCache&) = delete;

  cache::Locations locations() const { return {path_}; }
  std::vector<cache::Record> records() const {
    return cache::Store(locations(), [](const std::string& text) { ADD_FAILURE() << text; }).load();
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("simmer-job-" + std::to_string(getpid()));
};

/// Without the deadlines, which go by the real clock.
inline std::shared_ptr<cache::FileSystem> patient_file_system(std::chrono::milliseconds /*any*/) {
  return std::make_shared<cache::FileSystem>();
}

/// One run of a job, with a tuner and a clock of its own in place of the process-wide ones.
class Job {
 public:
  static constexpr double kStepUs = 10 * tuner::kMillisecond;

  Job(const Registry& registry, const cache::Locations& locations, tuner::Settings settings,
      tuner::ProcessorFactory make_processor = ScriptedCpu::make,
      const tuner::FileSystemFactory& make_file_system = patient_file_system)
      : tuner_(std::move(settings), registry, locations, std::move(make_processor), time.clock(),
               make_file_system) {}
  ~Job() { tuner_.stop(); }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  at::Tensor call(const Op& op, Operands& operands) {
    Outputs outputs;
    return router_.serve(op, operands.call(), outputs) ? outputs.front()
                                                       : op.stock(operands.call()).front();
  }

  /// The worker then gets as far as it can without the job, however slow the machine is.
  void take_step(const std::function<void()>& step) {
    step();
    time.advance(kStepUs);
    time.yield_to_other([&] { return tuner_.is_asleep(); });
  }

  /// Repeats `step` until `is_done`, and a few times more.
  void train(const std::function<void()>& step, const std::function<bool()>& is_done) {
    for (int steps = 0, more = 3; more > 0; more -= is_done() ? 1 : 0) {
      ASSERT_LT(++steps, kMostSteps) << "the job never got there";
      take_step(step);
    }
  }

  void train_until_idle(const std::function<void()>& step) {
    train(step, [&] { return tuner_.is_idle(); });
  }

  /// Lets no scripted time pass.
  void await_worker() {
    time.yield_to_other([&] { return tuner_.is_asleep(); });
    ASSERT_TRUE(tuner_.is_asleep()) << "the worker waits for the job";
  }

  auto cases() { return memo_.states(); }
  tuner::Tuner& tuner() { return tuner_; }
  const tuner::Counters& counters() { return tuner_.counters(); }

  ScriptedClock time;

 private:
  static constexpr int kMostSteps = 100'000;

  tuner::Tuner tuner_;
  runtime::SharedMemo memo_;
  runtime::CallRouter router_{tuner_, memo_};
};

}  // namespace simmer::test
