#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <thread>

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

/// One run of a job, with a tuner of its own in place of the process-wide one.
class Job {
 public:
  static constexpr double kStepUs = 10 * tuner::kMillisecond;

  Job(const Registry& registry, const TemporaryCache& cache, tuner::Settings settings = {},
      tuner::Tuner::ProcessorFactory factory = tuner::make_processor)
      : Job(registry, cache.locations(), std::move(settings), std::move(factory)) {}
  Job(const Registry& registry, cache::Locations locations, tuner::Settings settings,
      tuner::Tuner::ProcessorFactory factory)
      : tuner_(std::move(settings), registry, std::move(locations), std::move(factory)) {}
  ~Job() { tuner_.stop(); }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  at::Tensor call(const Op& op, Operands& operands) {
    Outputs outputs;
    return server_.serve(op, operands.call(), outputs) ? outputs.front()
                                                       : op.stock(operands.call()).front();
  }

  /// Repeats `step` until `is_done`, and a few times more.
  void train(const std::function<void()>& step, const std::function<bool()>& is_done) {
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    for (int more = 3; more > 0; more -= is_done() ? 1 : 0) {
      ASSERT_TRUE(std::chrono::steady_clock::now() < deadline) << "the job never got there";
      step();
      ScriptedClock::advance(kStepUs);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));  // leaves the worker a core
    }
  }

  void train_until_idle(const std::function<void()>& step) {
    train(step, [&] { return tuner_.is_idle(); });
  }

  /// Lets no scripted time pass.
  void await_worker() {
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (!tuner_.is_asleep()) {
      ASSERT_TRUE(std::chrono::steady_clock::now() < deadline) << "the worker never rested";
      std::this_thread::yield();
    }
  }

  tuner::Tuner& tuner() { return tuner_; }
  const tuner::Counters& counters() { return tuner_.counters(); }

 private:
  static constexpr std::chrono::minutes kPatience{5};

  tuner::Tuner tuner_;
  runtime::SharedMemo memo_;
  runtime::CallRouter server_{tuner_, memo_};
};

}  // namespace simmer::test
