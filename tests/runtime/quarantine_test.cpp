#include <gmock/gmock.h>

#include <array>
#include <atomic>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

using testing::HasSubstr;

class Quarantine : public Tuning {
 protected:
  void TearDown() override { scripted_device_failure = false; }

  void run_until_the_device_fails(std::int64_t size = 2000) {
    Job job = start();
    job.train(step(job, size), [&] { return job.counters().troubles.get() > 0; });
    job.tuner().stop();
    EXPECT_TRUE(scripted_device_failure.exchange(false));
  }

  /// Kills the device for as long as `is_faulty` is set.
  void plant_killer() {
    plant("killer", taking(0.25, [this](auto& x) {
            scripted_device_failure = is_faulty.load();
            TORCH_CHECK(!is_faulty, "an illegal memory access was encountered");
            return right(x);
          }));
  }

  /// Passes every trial, and kills the device in the job's own calls from the `first` on.
  void plant_killer_of_the_job(int first) {
    fatal_call = first;
    const auto job_thread = std::this_thread::get_id();
    plant("killer", taking(0.25, [=, this](auto& x) {
            if (is_faulty && std::this_thread::get_id() == job_thread && ++calls >= fatal_call) {
              scripted_device_failure = true;
            }
            return right(x);
          }));
    is_faulty = false;
    tune_once();
    is_faulty = true;
  }

  bool survives(std::int64_t size = 2000) {
    calls = 0;
    {
      Job job = start();
      const auto one_step = step(job, size);
      job.tuner().run_now(c10::kCPU, [](auto&, auto&) {});  // loads the cache
      int steps = 0;
      job.train([&] { scripted_device_failure ? void() : one_step(); },
                [&] { return scripted_device_failure || (++steps > 40 && job.tuner().is_idle()); });
    }
    return !scripted_device_failure.exchange(false);
  }

  std::atomic<bool> is_faulty = true;
  int calls = 0;
  int fatal_call = 0;
};

TEST_F(Quarantine, ARepeatOffenderIsLeftOutOfItsWholeClass) {
  plant("quick", taking(0.5, right));
  plant_killer();
  run_until_the_device_fails(1000);
  run_until_the_device_fails(3000);
  tune_once();
  EXPECT_FALSE(scripted_device_failure);
  EXPECT_EQ(winner(), "quick");
  EXPECT_THAT(reason_for("killer"), HasSubstr("quarantined"));
}

TEST_F(Quarantine, OneFailureMayBeTheJobsOwn) {
  plant_killer();
  run_until_the_device_fails();
  EXPECT_THAT(cache.records(), testing::IsEmpty());
  is_faulty = false;
  tune_once();
  EXPECT_EQ(winner(), "killer");
  EXPECT_TRUE(std::filesystem::is_empty(cache.locations().writable / "trials"));
}

TEST_F(Quarantine, AStoredWinnerThatKillsTheJobsFirstCallStopsServing) {
  plant("quick", taking(0.5, right));
  plant_killer_of_the_job(1);
  EXPECT_FALSE(survives());
  EXPECT_FALSE(survives());
  EXPECT_TRUE(survives());
  EXPECT_EQ(winner(), "quick");
  EXPECT_THAT(reason_for("killer"), HasSubstr("quarantined"));
  EXPECT_TRUE(survives());
}

TEST_F(Quarantine, SoDoesAPrediction) {
  plant_killer_of_the_job(1);
  EXPECT_FALSE(survives(3000));
  EXPECT_FALSE(survives(3000));
  EXPECT_TRUE(survives(3000));
  EXPECT_TRUE(survives(4000));
}

TEST_F(Quarantine, AFirstCallThatGoesWellClearsItsStrike) {
  plant_killer_of_the_job(1);
  for (int round = 0; round < 3; ++round) {
    is_faulty = true;
    EXPECT_FALSE(survives());
    is_faulty = false;
    EXPECT_TRUE(survives());
  }
  EXPECT_TRUE(std::filesystem::is_empty(cache.locations().writable / "trials"));
}

TEST_F(Quarantine, AFaultInALaterCallGivesTheCommandOneRunOnStock) {
  plant_killer_of_the_job(20);
  EXPECT_FALSE(survives());
  EXPECT_FALSE(survives());
  EXPECT_TRUE(survives());
  EXPECT_EQ(calls, 0);
  EXPECT_FALSE(survives());
}

// On a GPU, the first call's note may still be open when a later call fails.
TEST_F(Quarantine, AFaultThatMayBeTheFirstCallsCountsAgainstTheCommandToo) {
  plant_killer_of_the_job(1);
  for (const auto& fatal_calls : {std::array{1, 20}, std::array{20, 1}}) {
    for (const int call : fatal_calls) {
      fatal_call = call;
      EXPECT_FALSE(survives());
    }
    fatal_call = 20;
    EXPECT_TRUE(survives()) << fatal_calls[0];
    EXPECT_EQ(calls, 0);
  }
}

}  // namespace
}  // namespace simmer::test
