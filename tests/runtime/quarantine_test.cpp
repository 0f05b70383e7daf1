#include <gmock/gmock.h>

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

  std::atomic<bool> is_faulty = true;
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

}  // namespace
}  // namespace simmer::test
