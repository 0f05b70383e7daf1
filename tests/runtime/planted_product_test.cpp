#include <ATen/ops/mm.h>
#include <ATen/ops/randint.h>

#include "references/matmul.h"
#include "runtime/job.h"
#include "support/devices.h"
#include "support/planted.h"

namespace simmer::test {
namespace {

using PlantedProduct = OnEachDevice;

TEST_P(PlantedProduct, TheFastestNeverServesIfItIsWrong) {
  // It skips all but 16 terms of each sum, so nothing that is right can match its speed.
  const Body short_sum = [](const Call& call, Memory& /*memory*/) -> Outputs {
    return {at::mm(call.inputs[0]->slice(1, 0, 16), call.inputs[1]->slice(0, 0, 16))};
  };
  Registry registry = Registry::built_in();
  registry.add(mm_op(),
               std::make_shared<Planted>(Implementation::Traits{"planted", GetParam()}, short_sum));

  const std::int64_t size = GetParam() == c10::kCUDA ? 1024 : 96;
  const auto integers = [](c10::IntArrayRef sizes) {
    return at::randint(-3, 4, sizes, at::dtype(at::kFloat).device(device()));
  };
  Operands operands;
  operands.inputs = {integers({size, 4096}), integers({4096, size})};
  operands.attributes.resize(mm_op().attribute_names().size());
  operands.scalars = {1, 0};
  const at::Tensor expected = at::mm(operands.inputs[0], operands.inputs[1]);

  const TemporaryCache cache;
  for (const int trials : {1, 0}) {
    Job job(registry, cache, {.budget_percent = 100});
    job.train_until_idle([&] { ASSERT_TRUE(job.call(mm_op(), operands).equal(expected)); });
    EXPECT_EQ(job.counters().cases_tuned.get(), trials);
  }
  const cache::Record record = cache.records().at(0);
  const auto planted =
      std::ranges::find(record.findings, "planted", &cache::Finding::implementation);
  ASSERT_NE(planted, record.findings.end());
  EXPECT_EQ(planted->verdict, cache::Verdict::kRejected);
  EXPECT_NE(record.winner, "planted");
}

INSTANTIATE_TEST_SUITE_P(On, PlantedProduct, each_device(), device_name);

}  // namespace
}  // namespace simmer::test
