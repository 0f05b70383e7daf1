#include "runtime/serve/memo.h"

#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include "references/support/product.h"
#include "tuner/trial/slot.h"

namespace simmer::runtime {
namespace {

class Memo : public testing::Test {
 protected:
  static CaseKey key_of(std::int64_t size) {
    Operands operands;
    operands.inputs = {at::empty({size})};
    CaseKey key;
    EXPECT_TRUE(key.build(op_named("mm"), operands.call(), 0));
    return key;
  }

  std::shared_ptr<const MemoEntry> call(std::int64_t size) {
    auto entry = shared.find_or_admit(key_of(size), [&] {
      return std::make_shared<tuner::CaseState>(Case{&op_named("mm")}, slot, 0);
    });
    entry->state->activity.calls.add();
    return entry;
  }

  std::unique_ptr<tuner::Processor> cpu = tuner::make_cpu();
  tuner::Slot slot{*cpu, {}};
  SharedMemo shared{16};
};

TEST_F(Memo, AnEndlessStreamOfShapesPushesOutOnlyIdleCases) {
  const auto busy = call(1);
  std::vector<std::weak_ptr<const MemoEntry>> one_offs;
  for (std::int64_t size = 2; size < 1000; ++size) {
    one_offs.emplace_back(call(size));
    ASSERT_EQ(call(1), busy);
  }
  EXPECT_EQ(std::ranges::count(one_offs, false, &std::weak_ptr<const MemoEntry>::expired), 15);
}

TEST_F(Memo, AThreadFindsItsCaseUntilItIsRetired) {
  const auto own = std::make_unique<ThreadMemo>();
  const auto entry = call(5);
  own->remember(entry);
  EXPECT_EQ(own->find(key_of(5)), entry->state.get());
  EXPECT_EQ(own->find(key_of(6)), nullptr);
  EXPECT_EQ(own->guess(key_of(5).hash()), entry->state.get());
  entry->state->retired = true;
  EXPECT_EQ(own->find(key_of(5)), nullptr);
  EXPECT_NE(call(5), entry);
}

}  // namespace
}  // namespace simmer::runtime
