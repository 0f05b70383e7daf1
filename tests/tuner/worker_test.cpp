#include "tuner/schedule/worker.h"

#include <gtest/gtest.h>
#include <tbb/task_arena.h>

#include <future>

namespace simmer::tuner {
namespace {

bool is_known_to_tbb() {
  return tbb::this_task_arena::current_thread_index() != tbb::task_arena::not_initialized;
}

// TBB's destructors take its locks on a thread that it knows, which hangs in a forked child if one
// of TBB's threads held them.
TEST(Worker, RunsOnTbbWhichNeverMeetsTheThreadThatWakesIt) {
  std::promise<bool> runs_on_tbb;
  Worker worker(
      [&] {
        runs_on_tbb.set_value(is_known_to_tbb());
        return Worker::Next::kWhenWoken;
      },
      {});
  auto job = std::async(std::launch::async, [&] {
    worker.wake();
    return is_known_to_tbb();
  });
  EXPECT_FALSE(job.get());
  EXPECT_TRUE(runs_on_tbb.get_future().get());
}

}  // namespace
}  // namespace simmer::tuner
