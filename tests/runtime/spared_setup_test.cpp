// What the estimate of the time saved makes of a set-up that stock never had to do.

#include <gtest/gtest.h>

#include <bit>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

class SparedSetUp : public Tuning {
 protected:
  SparedSetUp() {
    op.has_slow_setup = true;
    plant("ready", taking(1.05, right));
  }
  ~SparedSetUp() override {
    scripted_setup_us = kSetupUs;
    scripted_backlog_us = 0;
  }

  void train_until_replaced(Job& job) {
    job.train([&] { step(job, ++size)(); }, [&] { return job.counters().calls().replaced > 0; });
  }

  double saving_of_next_call_us(Job& job) {
    const std::int64_t before = job.counters().calls().saved_ns;
    step(job, size)();
    return static_cast<double>(job.counters().calls().saved_ns - before) / 1e3;
  }

  std::int64_t size = 2000;
};

TEST_F(SparedSetUp, CountsOnceForEachCase) {
  Job job = start();
  train_until_replaced(job);
  job.tuner().stop();
  ++size;
  EXPECT_GT(saving_of_next_call_us(job), kSetupUs / 2);
  EXPECT_LT(saving_of_next_call_us(job), 0);
  EXPECT_EQ(job.tuner().totals().ops.at("doubling").saved_ns_by_implementation.at("ready"),
            job.counters().calls().saved_ns);
}

TEST_F(SparedSetUp, IsTakenBackWhenTheCaseRecursAndGoesToStock) {
  Job job = start();
  train_until_replaced(job);
  // Until the next case is not one of the sample, which is tuned before it can recur.
  for (int more = 16; more > 0 || std::has_single_bit(static_cast<std::uint64_t>(size - 2000));
       --more) {
    step(job, ++size)();
  }
  const std::int64_t before = job.counters().spared_setup_ns.get();
  step(job, ++size)();
  ASSERT_GT(job.counters().spared_setup_ns.get(), before);

  job.train_until_idle(step(job, size));
  EXPECT_EQ(job.counters().spared_setup_ns.get(), before);
}

TEST_F(SparedSetUp, IsNothingWhileTheDeviceHasOtherWork) {
  scripted_backlog_us = 5 * kSetupUs;
  Job job = start();
  train_until_replaced(job);
  EXPECT_EQ(job.counters().spared_setup_ns.get(), 0);
}

TEST_F(SparedSetUp, IsBoundedByWhatStockTookInTheJob) {
  scripted_setup_us = kSetupUs / 16;  // on this thread alone, so that trials read far more
  Job job = start();
  train_until_replaced(job);
  job.tuner().stop();
  const std::int64_t before = job.counters().spared_setup_ns.get();
  step(job, ++size)();
  EXPECT_EQ(job.counters().spared_setup_ns.get() - before, 2 * scripted_setup_us * 1e3);
}

}  // namespace
}  // namespace simmer::test
