// The ops that read or write a table by indices.

#include "references/ops/indexing.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include "helpers.h"
#include "references/core/overload.h"
#include "tuner/validation/shadow.h"

namespace simmer::test::indexing {
namespace {

using Lines = std::initializer_list<std::pair<const char*, const char*>>;

std::vector<Case> cases_of(Lines lines, c10::Device device) {
  std::vector<Case> cases;
  for (const auto& [op, text] : lines) {
    cases.push_back(Case::parse(op_named(op), device, text));
  }
  return cases;
}

const Lines kGathers{{"index_select", "f32[301,64] i64[1031]"},
                     {"index_select", "bf16[7,301,6]@2 i32[99]:[3] dim=1"},
                     {"index_select", "u8[33,50]:[1,33] i64[20] dim=1"},
                     {"index", "i64[301] i64[12,44]"},
                     {"index", "f16[5,9,24] i32[3,7] dim=1"},
                     {"gather", "bf16[7,33,40] i64[7,33,48]:[0,48,1] dim=2"},
                     {"gather", "f32[50,12]:[16,1] i64[301,12]:[1,0]"},
                     {"gather", "f32[3,5,7,8] i64[3,9,7,8]:[1,3,27,189]@8 dim=1"},
                     {"gather", "bool[1] i64[1]"}};

const Lines kRowScatters{
    {"index_add", "f32[301,64] i64[4099] f32[4099,64] -> #0"},
    {"index_add", "bf16[37,1032] i32[1031]:[2] bf16[1031,1032]"},
    {"index_add", "f16[5,90,6] i64[301] f16[5,301,6] -> #0 dim=1"},
    {"index_add", "f32[300,1] i64[131073] f32[131073,1] -> #0"},
    {"index_add", "bf16[90,12] i64[301] bf16[301,12]:[0,1] -> #0"},
    {"scatter_add", "f32[301,6]@8 i64[2001,6]:[1,0] f32[2001,6]:[8,1] -> #0"},
    {"index_put", "f32[169,3] i64[49,49] f32[49,49,3]:[49,1,2401] -> #0 accumulates=1"},
    {"index_put", "bf16[2000] i64[2000] bf16[2000] -> #0 accumulates=1 unchecked=1"},
    {"index_put", "f16[301,40] i32[301] f16[301,40] -> #0"},
    {"index_put", "f32[3,301,2] i64[5,7] f32[3,5,7,2] -> #0 dim=1"}};

const Lines kLineScatters{
    {"scatter_add", "bf16[5,70,128] i64[5,70,128]:[0,128,1] bf16[5,70,128] -> #0 dim=2"},
    {"scatter_add", "f16[5,68,36] i64[5,68,64]:[0,64,1] f16[5,68,64]:[4352,1,68] -> #0 dim=2"},
    {"scatter_add", "f32[3,7,20] i64[3,7,12] f32[3,7,12]:[84,1,7] -> #0 dim=2"},
    {"scatter_add", "f32[301,33] i32[301,17] f32[301,17] dim=1"},
    {"scatter_add", "f32[9,11901] i64[9,1502]:[1,9] f32[9,1502]@4 -> #0 dim=1"}};

class IndexingKernels : public KernelTest {};

TEST_P(IndexingKernels, Gathers) { expect_served(cases_of(kGathers, device()), 4); }
TEST_P(IndexingKernels, ScattersOfRows) { expect_served(cases_of(kRowScatters, device()), 2); }
TEST_P(IndexingKernels, ScattersAlongLines) { expect_served(cases_of(kLineScatters, device()), 4); }

TEST_P(IndexingKernels, OffsetsOfNearly31Bits) {
  expect_served(cases_of({{"index_select", "u8[524287,4096] i64[4099]"}}, device()), 1);
}

INSTANTIATE_TEST_SUITE_P(On, IndexingKernels, testing::Values(c10::kCUDA), device_name);

/// Follows Indexing's description of a case one value at a time, as the kernels do.
at::Tensor walk(const Case& c, const Operands& operands) {
  const Indexing problem(c);
  const auto memory_of = [&](int input, at::ScalarType dtype) {
    return operands.inputs[input].as_strided({c.inputs[input].span()}, {1}).to(dtype, false, true);
  };
  const bool reads = problem.action == Indexing::Action::kRead;
  const at::Tensor table = memory_of(Indexing::kTable, at::kDouble);
  const at::Tensor indices = memory_of(Indexing::kIndices, at::kLong);
  const at::Tensor values =
      reads ? table.new_empty({problem.values.numel()}) : memory_of(Indexing::kValues, at::kDouble);
  for (std::int64_t flat = 0; flat < problem.values.numel(); ++flat) {
    Indexing::Dim offsets;
    std::int64_t rest = flat;
    for (const Indexing::Dim& dim : problem.dims) {
      offsets.table += rest % dim.size * dim.table;
      offsets.indices += rest % dim.size * dim.indices;
      offsets.values += rest % dim.size * dim.values;
      rest /= dim.size;
    }
    const std::int64_t index = indices.const_data_ptr<std::int64_t>()[offsets.indices];
    const std::int64_t row = problem.wraps && index < 0 ? index + problem.rows : index;
    TORCH_CHECK(row >= 0 && row < problem.rows, "a generated index is out of range");
    double& entry = table.mutable_data_ptr<double>()[offsets.table + (row * problem.row_stride)];
    double& value = values.mutable_data_ptr<double>()[offsets.values];
    if (reads) {
      value = entry;
    } else {
      entry = problem.action == Indexing::Action::kAdd ? entry + value : value;
    }
  }
  return reads ? values.view(problem.values.sizes) : table.view(problem.table.sizes);
}

TEST(IndexingOps, TheLoopOfACaseGivesTheReferencesResultOnEachProbe) {
  at::Generator random = tuner::make_processor(c10::kCPU)->make_generator(1);
  for (const Lines lines : {kGathers, kRowScatters, kLineScatters}) {
    for (const Case& c : cases_of(lines, c10::kCPU)) {
      ASSERT_TRUE(c.op->accepts(c)) << c.text();
      for (int probe = 0; probe < std::ssize(c.op->probes(c)); ++probe) {
        tuner::Shadow data(c);
        c.op->generate(c, probe, data.operands(), random);
        Operands wide = data.operands();
        for (at::Tensor& input : wide.inputs) {
          input = input.is_floating_point() ? input.to(at::kDouble) : input;
        }
        const at::Tensor truth = c.op->reference(c, wide).at(0).value.to(at::kDouble);
        EXPECT_TRUE(walk(c, data.operands()).allclose(truth, 1e-12, 1e-9, true)) << c.text();
      }
    }
  }
}

TEST(IndexingOps, OnlySubscriptsGetNegativeIndices) {
  at::Generator random = tuner::make_processor(c10::kCPU)->make_generator(1);
  for (const char* name : {"index", "index_select"}) {
    const Case c = Case::parse(op_named(name), c10::kCPU, "f32[50,4] i64[999]");
    tuner::Shadow data(c);
    c.op->generate(c, 1, data.operands(), random);
    const at::Tensor& indices = data.operands().inputs[Indexing::kIndices];
    EXPECT_EQ(indices.min().item().toLong(), c.op->name() == "index" ? -50 : 0);
    EXPECT_EQ(indices.max().item().toLong(), 49);
  }
}

TEST(IndexingOps, LeaveInvalidAndUnusualCallsToStock) {
  expect_refused(op_named("index_select"),
                 {"f32[8,4] i64[2,2]", "f32[8,4] i64[]", "f32[8,4] f32[2]", "f32[8,4] i64[2] dim=2",
                  "f32[] i64[1]", "u8[65536,65536] i64[2]", "f32[8,65536] i64[65536]"});
  expect_refused(op_named("index"), {"f32[8,4] bool[8]", "f32[8,4] u8[8]", "f32[8,4]:[1,8] i64[2]",
                                     "f32[8,4] i64[2,3]:[1,2]"});
  expect_refused(op_named("gather"), {"f32[8,4] i64[8]", "f32[8,4] i64[9,4] dim=1"});
  expect_refused(op_named("index_add"),
                 {"f32[8,4] i64[2] f32[3,4] -> #0", "f32[8,4] i64[2] f16[2,4] -> #0",
                  "f32[8,4]:[0,1] i64[2] f32[2,4] -> #0", "i64[8,4] i64[2] i64[2,4] -> #0"});
  expect_refused(op_named("index_put"),
                 {"f32[8,4] i64[9] f32[9,4] -> #0", "f32[8,4] i64[2] f32[4] -> #0",
                  "f32[8,4] i64[2] f32[2,4]"});
}

TEST(IndexingOps, UnderDeterminismAdmitNoScatterThatCouldUseAtomics) {
  const at::Tensor table = at::empty({64, 512}, at::kFloat);
  const at::Tensor indices = at::empty({1 << 18}, at::kLong);
  const auto admits = [&](const char* name) {
    BoundCall call(op_named(name), c10::DispatchKey::CUDA);
    call.set_input(Indexing::kTable, table);
    call.set_input(Indexing::kIndices, indices);
    return op_named(name).admit(call);
  };
  const auto restore =
      c10::make_scope_exit([] { at::globalContext().setDeterministicAlgorithms(false, false); });
  for (const bool is_deterministic : {false, true}) {
    at::globalContext().setDeterministicAlgorithms(is_deterministic, false);
    EXPECT_TRUE(admits("gather"));
    for (const char* name : {"index_add", "index_put", "scatter_add"}) {
      EXPECT_EQ(admits(name), !is_deterministic) << name;
    }
  }
}

#ifndef SIMMER_CPU_ONLY
TEST(IndexingSources, AnAccumulatingSubscriptHasOnlyDeterministicOnes) {
  const AssumedGpu gpu(90);
  const auto found = Registry::built_in().implementations(
      gpu_case(op_named("index_put"), "f32[8,4] i64[9] f32[9,4] -> #0 accumulates=1"));
  ASSERT_EQ(found.size(), 1);
  EXPECT_TRUE(found[0]->traits().deterministic);
}

TEST(IndexingSources, CompileWithoutAGpu) {
  const auto cases = [](Lines lines) { return cases_of(lines, {c10::kCUDA, 0}); };
  expect_compiled("direct", cases(kGathers)[5], 80);
  expect_compiled("direct", cases(kRowScatters)[0], 90);
  expect_compiled("direct", cases(kRowScatters)[2], 90);
  expect_compiled("direct", cases(kRowScatters)[4], 90);
  expect_compiled("direct", cases(kRowScatters)[8], 80);
  expect_compiled("lines", cases(kLineScatters)[1], 80);
}
#endif

}  // namespace
}  // namespace simmer::test::indexing
