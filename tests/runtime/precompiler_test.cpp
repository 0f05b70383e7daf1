#include "tuner/schedule/precompiler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <stdexcept>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

/// Notes each size and configuration that it is asked to compile.
class Compiling final : public Implementation {
 public:
  using Seen = std::multiset<std::pair<std::int64_t, std::int64_t>>;

  explicit Compiling(bool compiles)
      : Implementation({.name = compiles ? "compiling" : "calling",
                        .device = c10::kCPU,
                        .compiles = compiles}) {}

  std::string fingerprint() const override { return "1"; }
  bool supports(const Case& /*c*/) const override { return true; }
  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"width", 1}}, {{"width", 2}}};
  }
  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait wait) const override {
    EXPECT_EQ(wait, Wait::kOnlyToCompile);
    if (c.inputs[0].numel() == 13) {
      throw std::runtime_error("cannot compile");
    }
    const std::scoped_lock lock(mutex_);
    seen_.emplace(c.inputs[0].numel(), configuration.get("width"));
    return nullptr;
  }

  Seen seen() const {
    const std::scoped_lock lock(mutex_);
    return seen_;
  }

 private:
  mutable std::mutex mutex_;
  mutable Seen seen_;
};

class Precompiling : public Tuning {
 protected:
  void SetUp() override {
    registry.add(op, compiling);
    registry.add(op, calling);
  }

  tuner::Queue::Item case_of(int size, bool pending = true) {
    auto state = std::make_shared<tuner::CaseState>(
        Case::parse(op, c10::kCPU, "f32[" + std::to_string(size) + "]"), slot, 0);
    state->pending = pending;
    return state;
  }

  static void finish(tuner::Precompiler& precompiler, const std::vector<tuner::Queue::Item>& cases,
                     tuner::TaskKind kind = tuner::TaskKind::kTune) {
    std::vector<tuner::Task> upcoming(cases.size());
    std::ranges::transform(cases, upcoming.begin(),
                           [&](const auto& state) { return tuner::Task{kind, state}; });
    precompiler.expect(std::move(upcoming));
    while (!precompiler.is_asleep()) {
      std::this_thread::yield();
    }
  }

  std::shared_ptr<Compiling> compiling = std::make_shared<Compiling>(true);
  std::shared_ptr<Compiling> calling = std::make_shared<Compiling>(false);
  ScriptedClock time;
  ScriptedCpu cpu;
  tuner::Slot slot{cpu, time.clock()};
};

TEST_F(Precompiling, EachConfigurationOfAWaitingCaseIsCompiledOnce) {
  tuner::Precompiler precompiler(registry, time.clock(), 2);
  const auto first = case_of(1);
  finish(precompiler, {first, case_of(13), case_of(2, false), case_of(3)});
  finish(precompiler, {first, case_of(4)});
  EXPECT_EQ(compiling->seen(), (Compiling::Seen{{1, 1}, {1, 2}, {3, 1}, {3, 2}, {4, 1}, {4, 2}}));
  EXPECT_TRUE(calling->seen().empty());
}

TEST_F(Precompiling, APreviewGetsOnlyTheDefaultAndItsTrialTheRest) {
  tuner::Precompiler precompiler(registry, time.clock(), 2);
  const auto waiting = case_of(1);
  EXPECT_TRUE(precompiler.is_awaited_by({tuner::TaskKind::kPreview, waiting}));
  finish(precompiler, {waiting}, tuner::TaskKind::kPreview);
  EXPECT_FALSE(precompiler.is_awaited_by({tuner::TaskKind::kPreview, waiting}));
  EXPECT_TRUE(precompiler.is_awaited_by({tuner::TaskKind::kTune, waiting}));
  EXPECT_EQ(compiling->seen(), (Compiling::Seen{{1, 1}}));
  finish(precompiler, {waiting});
  EXPECT_EQ(compiling->seen().count({1, 2}), 1);
}

TEST_F(Precompiling, NothingIsCompiledWhileTheJobMeetsNewShapes) {
  tuner::Precompiler precompiler(registry, time.clock(), 2);
  const auto waiting = case_of(1);
  precompiler.note_new_case(time.now_us());
  finish(precompiler, {waiting});
  EXPECT_TRUE(compiling->seen().empty());
  time.advance(tuner::kSecond);
  finish(precompiler, {waiting});
  EXPECT_EQ(compiling->seen(), (Compiling::Seen{{1, 1}, {1, 2}}));
}

TEST_F(Precompiling, AWholeStepWithoutANewShapeIsCalmEnough) {
  tuner::Precompiler precompiler(registry, time.clock(), 2);
  const tuner::Task task{tuner::TaskKind::kTune, case_of(1)};
  precompiler.note_new_case(time.now_us());
  precompiler.note_optimizer();
  EXPECT_FALSE(precompiler.is_awaited_by(task));
  precompiler.note_optimizer();
  EXPECT_TRUE(precompiler.is_awaited_by(task));
  precompiler.note_new_case(time.now_us());
  EXPECT_FALSE(precompiler.is_awaited_by(task));
}

TEST_F(Precompiling, NothingIsCompiledWithoutSpareCoresOrAfterTheEnd) {
  tuner::Precompiler crowded(registry, time.clock(), 0);
  finish(crowded, {case_of(1)});
  tuner::Precompiler stopped(registry, time.clock(), 2);
  EXPECT_TRUE(stopped.stop(0));
  finish(stopped, {case_of(1)});
  EXPECT_TRUE(compiling->seen().empty());
}

}  // namespace
}  // namespace simmer::test
