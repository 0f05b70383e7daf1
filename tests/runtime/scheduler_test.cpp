#include "tuner/schedule/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "runtime/tuning.h"

namespace simmer::test {
namespace {

using tuner::kSecond;

class Scheduling : public Tuning {
 protected:
  void SetUp() override { plant("quick", taking(0.5, right)); }

  /// Queues a case in a class of its own, which brings `calls` calls.
  tuner::Queue::Item queue_case(bool recurs, std::int64_t calls = 100) {
    const double now = time.now_us();
    auto state = std::make_shared<tuner::CaseState>(
        Case::parse(op, c10::kCPU, "f32[100]"), devices.at(c10::kCPU).slot(), now,
        tuner::CaseRules{}, std::make_shared<tuner::ClassActivity>("", now));
    state->choices.publish({});
    state->pending = true;
    state->activity.ticks.add(recurs ? tuner::kRecurringTicks : 1);
    state->activity.calls.add(calls);
    state->class_activity->cases.add(calls);
    state->class_activity->arrivals.calls.add(calls);
    queue.add(tuner::TaskKind::kTune, state);
    return state;
  }

  tuner::Queue::Item next(const tuner::Budget& budget = {}) {
    const auto task = scheduler.next(budget);
    return task ? task->state : nullptr;
  }

  ScriptedClock time;
  tuner::Devices devices{ScriptedCpu::make, registry, time.clock()};
  tuner::Queue queue{[] {}};
  tuner::Scheduler scheduler{queue, registry, devices, time.clock(), true};
};

TEST_F(Scheduling, WinningsPayForCasesThatRecurButNotForOneOffs) {
  scheduler.note_cost({tuner::TaskKind::kTune, nullptr, true}, kSecond);
  const tuner::Budget rich{.percent = 5, .saved_us = 100 * kSecond, .spent_us = kSecond};
  const auto one_off = queue_case(false, 10000);
  const auto recurring = queue_case(true);
  EXPECT_EQ(next(rich), recurring);
  EXPECT_EQ(next(rich), nullptr);
  EXPECT_TRUE(scheduler.is_short_of_budget());
  EXPECT_EQ(next({.percent = 5, .elapsed_us = 60 * kSecond, .spent_us = kSecond}), one_off);
}

TEST_F(Scheduling, WinningsPayOnlyForTrialsThatSoonRepayThem) {
  scheduler.note_cost({.kind = tuner::TaskKind::kTune, .expected_return = tuner::Return::kSlow},
                      kSecond);
  const tuner::Budget rich{.percent = 5, .saved_us = 100 * kSecond, .spent_us = kSecond};
  const auto seldom = queue_case(true, 10);
  const auto frequent = queue_case(true, 1000);
  time.advance(10 * kSecond);
  EXPECT_EQ(next(rich), frequent);
  EXPECT_EQ(next(rich), nullptr);
  EXPECT_TRUE(scheduler.is_short_of_budget());

  // That must not hold up the checks of what serves.
  queue.add(tuner::TaskKind::kReview, frequent);
  EXPECT_EQ(next(rich), frequent);
  EXPECT_EQ(next({.percent = 5, .elapsed_us = 60 * kSecond, .spent_us = kSecond}), seldom);
}

TEST_F(Scheduling, RefinementsComeOneByOneHoweverMuchIsSavedUp) {
  const tuner::Budget rich{.percent = 5, .elapsed_us = 1000 * kSecond, .saved_us = 100 * kSecond};
  const auto queue_served = [&](std::int64_t calls) {
    const auto state = queue_case(true, calls);
    state->choices.publish({{registry.implementations(op).at(0)},
                            std::make_shared<PlantedPlan>(taking(0.5, right)),
                            tuner::Evidence::kPredicted});
    return state;
  };
  const auto first = queue_served(20);
  const auto second = queue_served(10);
  time.advance(10 * kSecond);
  const tuner::Task task = scheduler.next(rich).value_or(tuner::Task{});
  EXPECT_EQ(task.state, first);
  scheduler.note_cost(task, kSecond / 10);
  time.advance(1.8 * kSecond);
  EXPECT_EQ(next(rich), nullptr);

  const auto on_stock = queue_case(true, 1);
  time.advance(0.05 * kSecond);
  EXPECT_EQ(next(rich), on_stock);
  time.advance(0.1 * kSecond);
  EXPECT_EQ(next(rich), second);
}

TEST_F(Scheduling, TrialsWithASlowReturnLeaveMostStepsAlone) {
  const tuner::Budget rich{.percent = 5, .elapsed_us = 1000 * kSecond};
  const auto first = queue_case(true, 20);
  const auto second = queue_case(true, 10);
  time.advance(10 * kSecond);
  const tuner::Task task = scheduler.next(rich).value_or(tuner::Task{});
  EXPECT_EQ(task.state, first);
  scheduler.note_cost(task, 0, 0.1 * kSecond);
  time.advance(0.15 * kSecond);
  EXPECT_EQ(next(rich), nullptr);
  EXPECT_TRUE(scheduler.is_short_of_budget());
  time.advance(0.1 * kSecond);
  EXPECT_EQ(next(rich), second);
}

TEST_F(Scheduling, OneOffsLeaveTheNextModelTheCreditOfAFreshProcess) {
  const tuner::Budget one_second_left{
      .percent = 5, .elapsed_us = 100 * kSecond, .spent_us = 5 * kSecond};
  queue_case(false, 10000);
  EXPECT_EQ(next(one_second_left), nullptr);
  const auto recurring = queue_case(true);
  EXPECT_EQ(next(one_second_left), recurring);
}

TEST_F(Scheduling, AnEarlierPhaseHoldsUpNothing) {
  const auto one_off = queue_case(false, 10000);
  one_off->class_activity->arrival_steps.add(100);
  queue.add(tuner::TaskKind::kValidate, one_off);
  const auto earlier = queue_case(true, 10000);
  time.advance(10 * kSecond);
  const auto current = queue_case(true);
  EXPECT_EQ(next(), current);
  EXPECT_EQ(scheduler.take_upcoming().size(), 1);
  EXPECT_GE(one_off->trusted_at, 0);
  EXPECT_EQ(next(), earlier);
  EXPECT_TRUE(queue.is_empty());
}

TEST_F(Scheduling, ACaseThatMissesStepsWaitsForThoseThatAreCalled) {
  const auto first = queue_case(true, 10000);
  const auto taken_by_a_chain = queue_case(true, 1000);
  const auto called = queue_case(true, 100);
  EXPECT_EQ(next(), first);
  called->activity.calls.add();
  scheduler.note_optimizer_steps(3);
  EXPECT_EQ(next(), called);
  EXPECT_EQ(next(), taken_by_a_chain);
}

TEST_F(Scheduling, APredictionOfASlowFirstStepStaysQueuedForValidation) {
  const auto young = queue_case(false);
  queue.add(tuner::TaskKind::kValidate, young);
  time.advance(10 * kSecond);
  queue_case(true);
  EXPECT_EQ(next(), young);
}

TEST_F(Scheduling, AClassThatHasFoundItsGainWaitsForTheOthers) {
  const auto served = queue_case(false, 200);
  served->class_activity->trials.add();
  served->class_activity->gains.add();
  const auto untried = queue_case(false, 100);
  EXPECT_EQ(next(), untried);
  EXPECT_EQ(next(), served);
}

TEST_F(Scheduling, TheCasesNextInLineAreNamedBestFirst) {
  const auto rare = queue_case(true, 100);
  const auto frequent = queue_case(true, 1000);
  next();
  using testing::Field;
  EXPECT_THAT(scheduler.take_upcoming(), testing::ElementsAre(Field(&tuner::Task::state, frequent),
                                                              Field(&tuner::Task::state, rare)));
  EXPECT_TRUE(scheduler.take_upcoming().empty());
}

TEST_F(Scheduling, ACaseThatWaitsForTheCompilerLetsOthersGoFirst) {
  const auto rare = queue_case(true, 100);
  const auto frequent = queue_case(true, 1000);
  const auto next_beside_compiler = [&] {
    const auto task = scheduler.next({}, [&](const auto& one) { return one.state == frequent; });
    return task ? task->state : nullptr;
  };
  EXPECT_EQ(next_beside_compiler(), rare);
  EXPECT_EQ(next_beside_compiler(), frequent);
}

TEST_F(Scheduling, APauseAfterACallCountsAsSetUpOnlyUntilATrialHasMeasuredIt) {
  const auto measured = queue_case(false);
  const auto slow = queue_case(false);
  for (const auto& state : {measured, slow}) {
    state->class_activity->trials.add();
  }
  measured->class_activity->first_call_us = kSecond;
  slow->class_activity->stock_setup_us = kSecond / 10;
  EXPECT_EQ(next(), slow);
}

}  // namespace
}  // namespace simmer::test
