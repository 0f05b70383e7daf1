#include <gtest/gtest.h>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

using tuner::Evidence;
using ChangingShapes = Tuning;

TEST_F(ChangingShapes, AQuickSetUpBeatsAQuickKernel) {
  op.has_slow_setup = true;
  plant("ready", taking(1.05, right));
  Job job = start();
  std::int64_t size = 2000;
  job.train([&] { step(job, ++size)(); }, [&] { return job.counters().calls().replaced > 0; });
  EXPECT_GT(job.counters().calls().served_by(Evidence::kPredicted), 0);

  // A shape that does come back goes to the quicker kernel.
  job.train_until_idle(step(job, 1000));
  const std::int64_t replaced = job.counters().calls().replaced;
  step(job, 1000)();
  EXPECT_EQ(job.counters().calls().replaced, replaced);
}

TEST_F(ChangingShapes, TheClassWithTheSlowSetUpIsTunedBeforeMostOthers) {
  constexpr std::int64_t kClasses = 30;
  op.classes = kClasses;
  op.has_slow_setup = true;
  // The worker's own order counts. How far it gets during a step depends on the machine's load.
  std::set<std::int64_t> tried_earlier;
  std::atomic<bool> is_tried = false;
  const auto job_thread = std::this_thread::get_id();
  plant("ready", taking(0.95, [&](const at::Tensor& x) {
          if (x.numel() % kClasses == 0) {
            is_tried = true;
          } else if (!is_tried && std::this_thread::get_id() != job_thread) {
            tried_earlier.insert(x.numel() % kClasses);
          }
          return right(x);
        }));
  Job job = start({.budget_percent = 100});
  std::int64_t size = 40 * kClasses;
  bool is_served = false;
  job.train(
      [&] {
        for (std::int64_t call = 0; call < kClasses; ++call) {
          const std::int64_t replaced = job.counters().calls().replaced;
          step(job, ++size)();
          is_served |= size % kClasses == 0 && job.counters().calls().replaced > replaced;
        }
      },
      [&] { return is_served; });
  job.tuner().stop();
  EXPECT_LT(tried_earlier.size(), kClasses / 3);
}

TEST_F(ChangingShapes, AnEndlessStreamLeavesLittleInTheCache) {
  constexpr std::int64_t kShapes = runtime::SharedMemo::kCapacity + 2000;
  plant("quick", taking(0.5, right));
  Job job = start();
  const at::Tensor data = at::randn({kShapes + 1000});
  std::int64_t size = 1000;
  job.train(
      [&] {
        for (int call = 0; call < 100 && size < data.numel(); ++call) {
          Operands operands;
          operands.inputs = {data.narrow(0, 0, ++size)};
          job.call(op, operands);
        }
      },
      [&] { return size == data.numel(); });
  job.tuner().stop();
  EXPECT_EQ(job.counters().cases_seen.get(), kShapes);
  EXPECT_LE(job.counters().cases_tuned.get(), 16);  // log₂ of the shapes
  const auto all = cache::Store(cache.locations(), [](const auto&) {}).load_with_untuned();
  EXPECT_LE(all.size(), tuner::Queue::kMostUntuned + 16);
}

}  // namespace
}  // namespace simmer::test
