#include <ATen/ops/ones.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <ranges>

#include "helpers.h"
#include "kernels/cuda/compiler.h"
#include "references/chain/program_case.h"
#include "references/core/text.h"
#include "support/row_sums.h"

namespace simmer::test {
namespace {

using chain::Form;
using chain::Function;

Case chain_case(const std::string& text) { return gpu_case(op_named("chain"), text); }

std::vector<const Function*> computed_functions() {
  std::vector<const Function*> found;
  for (const Function& function : chain::functions()) {
    if (!function.has(Function::kAnchors) && exists_on_this_torch(function.name)) {
      found.push_back(&function);
    }
  }
  return found;
}

/// The function in each of its forms, on tensors of one dtype. It ends within a pack.
Case case_of(const Function& function, const char* dtype) {
  if (function.operands.starts_with('p')) {
    const bool is_cat = function.operands.size() == 2;
    return chain_case(fmt::format("{0}[333,40] {1} ops=r0={2}(x0{3})", dtype,
                                  is_cat ? dtype + std::string("[333,40]:[48,1]") : "",
                                  function.name, is_cat ? ",x1" : ""));
  }
  if (function.has(Function::kAddsRows)) {
    return chain_case(fmt::format("{}[333,1000] ops=r0:2={}(x0)", dtype, function.name));
  }
  if (function.has(Function::kDropsOut)) {
    return chain_case(fmt::format("{}[5000008] ops=r0,r1=dropout(x0,#)", dtype));
  }
  std::vector<std::string> inputs;
  std::vector<std::string> operands;
  for (const char kind : function.operands) {
    const bool is_number = kind == 'n' || kind == 'w' || kind == 'e';
    operands.push_back(is_number ? "#" : fmt::format("x{}", inputs.size()));
    if (!is_number) {
      inputs.push_back(
          fmt::format("{}[{}]", kind == 'm' ? "bool" : dtype, kind == 's' ? "" : "70001"));
    }
  }
  const std::string call = fmt::format("{}({})", function.name, fmt::join(operands, ","));
  const std::string tensor = fmt::format("{}[70001]", dtype);
  if (function.has(Function::kOverwrites)) {
    return chain_case(fmt::format("{0} -> {0} ops=y0={1};r0=mul(y0,x0)", tensor, call));
  }
  const bool has_out = function.form(Form::kOut) != nullptr;
  const bool has_in_place = function.form(Form::kInPlace) != nullptr;
  return chain_case(fmt::format("{} {} {} ops=r0={}{}{}", fmt::join(inputs, " "),
                                has_in_place ? "-> #0" : "", has_out ? tensor : "", call,
                                has_out ? ";y1=" + call : "", has_in_place ? ";x0=" + call : ""));
}

const std::array kMixedCases{
    // GELU as GPT-2 writes it, under autocast.
    "bf16[300,1024] ops=r0=mul(x0,#);r1=to_f32(x0);t2=pow_3(r1,#);t3=mul(t2,#);t4=add(x0,t3,#);"
    "t5=mul(t4,#);r6=tanh(t5);r7=add(r6,#,#);t8=mul(r0,r7);r9=to_bf16(t8)",
    // Neighbours that a compiler would contract.
    "f32[9999] f32[9999] ops=t0=mul(x0,x1);r1=log1p(t0);t2=exp(x0);r3=tanh_backward(x1,t2);"
    "t4=pow_2(x1,#);r5=sigmoid_backward(x0,t4);t6=gelu(x0);r7=lerp(t6,t4,#)",
    "bf16[6,5,4,24]:[1024,192,40,1] f32[6,5,4,24]:[0,0,0,1] f16[6,5,4,24]:[20,4,1,0] f32[] "
    "bool[6,5,4,24]:[96,0,24,1] -> #0 "
    "ops=t0=mul(x0,x1);t1=sub(t0,x2,#);r2=div(t1,x3);t3=mul(r2,x4);x0=add(x0,t3,#)",
    "f16[333,40] f32[] f32[333,40]:[0,0] -> bf16[333,40]:[48,1] "
    "ops=t0=mul(x0,x1);t1=sub(#,t0,#);t2=gt(t1,x2);r3=to_f32(t2);t4=where(t2,t1,x0);y0=copy(t4)",
    // RMS norm as Llama writes it, behind the residual's sum, and its gradient.
    "f32[5,7,2048] bf16[5,7,2048] f32[5,7,2048]:[0,0,1] ops=r0=add(x0,x1,#);t1=pow_2(r0,#);"
    "t2:2=row_mean(t1);t3:2=add(t2,#,#);r4:2=rsqrt(t3);r5=mul(r0,r4);t6=mul(x2,r5);r7=to_bf16(t6)",
    "f32[9,5,128] f32[9,5,128]:[1,9,0] f32[9,5,128] -> #2 ops=t0=mul(x0,x1);t1:3=row_sum(t0);"
    "t2:3=pow_3(x1,#);t3:3=mul(t1,t2);t4/3=div_by_number(t3,#);x2=add(x2,t4,#);r5:2=row_sum(x2)",
    // Rotary embeddings, and dropout between other ops.
    "bf16[3,9,4,64] f32[3,9,4,64]:[0,64,0,1] bf16[3,9,4,64] bf16[3,9,4,64]:[64,768,192,1] "
    "ops=t0=mul(x0,x1);t1/4=cat(x2,x3);r2/4=mul(t1,x1);t3=add(t0,r2,#);r4=to_bf16(t3)",
    "bf16[4500000] f32[4500000] ops=t0=silu(x0);t1,r2=dropout(t0,#);r3=add(t1,x1,#)",
    // AdamW, behind clipping.
    "f32[99999] f32[] f32[99999] f32[99999] f32[99999] -> #0 #2 #3 #4 "
    "ops=x0=foreach_mul_by_tensor(x0,x1);x2=foreach_mul(x2,#);x3=foreach_lerp(x3,x0,#);"
    "x4=foreach_mul(x4,#);x4=foreach_addcmul(x4,x0,x0,#);t0=foreach_sqrt(x4);t0=foreach_div(t0,#);"
    "t0=foreach_add(t0,#);x2=foreach_addcdiv(x2,x3,t0,#)"};

/// An op's call, with the ops that go before and after it. x0 and x1 are as large as its ports.
struct Anchored {
  const char* op;
  const char* call;
  const char* implementation;
  const char* slots;
  const char* ops;
  std::size_t source = 0;  // which of its kernels
};

const std::array kAnchored{
    Anchored{"layer_norm", "f32[301,768] f32[768] f32[768] dims=1", "rows", "bf16 f32",
             "t0,r1=dropout(x0,#);r2=add(t0,x1,#);t3=layer_norm(r2);r4=to_bf16(t3)"},
    Anchored{"rms_norm", "bf16[37,1000] bf16[1000] none dims=1", "rows", "bf16",
             "t0=rms_norm(x0);r1=mul(t0,x0)"},
    Anchored{"layer_norm_backward",
             "f32[3001,768] f32[768] f32[768] f32[3001,768] f32[3001,1] f32[3001,1] dims=1 mask=7",
             "rows", "bf16 f32",
             "t0=to_f32(x0);t1=layer_norm_backward(t0);r2=add(x1,t1,#);r3=to_bf16(r2)"},
    Anchored{"batch_norm", "bf16[64,6,28,28] f32[6] f32[6] f32[6] f32[6] -> #3 #4", "planes",
             "bf16 bf16", "t0=neg(x0);r1=batch_norm(t0);r1=add(r1,x1,#);r1=relu(r1)"},
    Anchored{"batch_norm", "f16[33,40,7,7]:[1960,1,280,40] f32[40] f32[40] none none", "columns",
             "f16 f16", "t0=neg(x0);r1=batch_norm(t0);r1=add(r1,x1,#);r1=relu(r1)"},
    Anchored{"batch_norm_backward", "bf16[64,6,14,14] f32[6] bf16[64,6,14,14] f32[6] f32[6] mask=7",
             "planes", "bf16 bf16", "r0=threshold_backward(x0,x1,#);r1=batch_norm_backward(r0)"},
    Anchored{"batch_norm_backward",
             "bf16[64,16,7,7] f32[16] bf16[64,16,7,7] f32[16] f32[16] mask=7", "columns",
             "bf16 bf16", "r0=threshold_backward(x0,x1,#);t1=batch_norm_backward(r0)"},
    Anchored{
        "batch_norm_backward",
        "f16[333,24,5,5]:[600,1,120,24] f32[24] f16[333,24,5,5]:[600,1,120,24] f32[24] f32[24] "
        "mask=7",
        "columns", "f16 f16 f16",
        "t0=add(x0,x1,#);t1=threshold_backward(t0,x2,#);t2=batch_norm_backward(t1)"},
    Anchored{"group_norm", "f32[3,8,33,33] f32[8] f32[8] groups=2", "groups", "bf16",
             "t0=to_f32(x0);t1=group_norm(t0);r2=silu(t1)"},
    Anchored{"softmax", "f32[77,197]", "tiled", "bf16 f32",
             "t0=add(x0,x1,#);r1=softmax(t0);r2=to_bf16(r1)"},
    Anchored{"log_softmax", "bf16[3,300001]", "tiled", "bf16",
             "t0=mul(x0,#);t1=log_softmax(t0);r2=neg(t1)"},
    Anchored{"softmax_backward", "f32[77,512] f32[77,512]", "tiled", "bf16",
             "t0=to_f32(x0);t1=softmax_backward(t0);t2=to_bf16(t1);r3=mul(t2,#)"},
    Anchored{"sum", "f32[2051,100] dims=1", "split", "f32 bf16",
             "r0=neg(x0);t1=mul(r0,x1);t2=sum(t1)"},
    Anchored{"convolution",
             "bf16[5,40,9,9] bf16[64,40,3,3] none stride_h=1 stride_w=1 dilation_h=1 dilation_w=1 "
             "groups=1",
             "channels_last", "bf16", "r0=relu(x0);t1=convolution(r0)"},
    Anchored{"convolution",
             "f16[5,40,12,10] f16[40,24,2,2] none stride_h=2 stride_w=2 dilation_h=1 "
             "dilation_w=1 groups=1 transposed=1",
             "product", "f32", "t0=silu(x0);r1=to_f16(t0);t2=convolution(r1)"},
    Anchored{"mm", "bf16[300,2731] bf16[2731,256]:[1,2736]", "padded", "bf16 bf16",
             "t0=silu(x0);r1=mul(t0,x1);t2=mm(r1)"},
    Anchored{"cross_entropy_loss", "f32[99,5003] i64[99] none reduction=1 ignore=-100 grad=1",
             "fused", "bf16", "t0=to_f32(x0);t1=cross_entropy_loss(t0)"},
    Anchored{"cross_entropy_loss", "f32[99,5003] i64[99] none reduction=1 ignore=-100 grad=1",
             "fused", "", "t0=cross_entropy_loss();r1=to_bf16(t0)", 2}};

/// A case for each of the anchor's configurations. Needs a GPU or an AssumedGpu.
std::vector<Case> cases_of(const Anchored& anchored) {
  const Case call = gpu_case(op_named(anchored.op), anchored.call);
  EXPECT_TRUE(call.op->accepts(call)) << anchored.call;
  const Implementation& implementation = implementation_named(*call.op, anchored.implementation);
  std::vector<Case> cases;
  for (const Configuration& configuration : implementation.configurations(call)) {
    const auto ports = sources_of(implementation, call, configuration).at(anchored.source).ports;
    const chain::Anchor anchor{call, &implementation, configuration,
                               ports.value_or(chain::Ports())};
    std::string slots;
    for (const std::string_view dtype : split(anchored.slots, ' ')) {
      slots += fmt::format("{}[{}] ", dtype, anchor.layout().numel());
    }
    Case c = chain_case(fmt::format("{} ops={} anchor={}", slots, anchored.ops, anchor.text()));
    for (const auto& [spec, alias] : call.destinations) {
      c.destinations.push_back({spec, alias + static_cast<int>(c.inputs.size())});
    }
    c.inputs.insert(c.inputs.end(), call.inputs.begin(), call.inputs.end());
    cases.push_back(std::move(c));
  }
  return cases;
}

TEST(ChainSources, AnchorsCompileWithTheirOps) {
  for (const Anchored& anchored : kAnchored) {
    if (op_named(anchored.op).family() == "matmul") {
      continue;  // its configurations come from cuBLASLt, which needs a GPU
    }
    const Case c = [&] {
      const AssumedGpu gpu(90);
      return cases_of(anchored).at(0);
    }();
    ASSERT_NO_THROW(chain::program_in(c)) << c.text();
    EXPECT_THAT(expect_compiled("generated", c, 90).at(0).entry, testing::HasSubstr(anchored.op));
  }
}

TEST(ChainSources, EveryFunctionCompiles) {
  constexpr int kHopper = 90;
  std::string formulas = "#include \"kernels/pointwise/formulas.cuh\"\n";
  for (const Function* each : computed_functions()) {
    const Function& function = *each;
    const Case c = case_of(function, "bf16");
    EXPECT_TRUE(c.op->accepts(c)) << c.text();
    // One unit for all, since each would take a third of a second.
    std::vector<std::string> parameters;
    for (const char kind : function.has(Function::kDropsOut) ? "tnm" : function.operands) {
      const char* const type = kind == 'm'                  ? "Flag"
                               : kind == 't' || kind == 'p' ? "Half"
                                                            : "Number";
      parameters.push_back(fmt::format("{} {:c}", type, 'a' + parameters.size()));
    }
    formulas += fmt::format(
        "struct {}_ : Formulas<Half, {}> {{ static Result apply({}) {{ return {}; }} }};\n",
        function.name, function.has(Function::kCompares) ? "Flag" : "Half",
        fmt::join(parameters, ", "), function.expression);
  }
  EXPECT_NO_THROW(kernels::compile(
      {"none", formulas, {"none.cu", "extern \"C\" __global__ void none() {}"}}, kHopper));
}

TEST(ChainSources, MixedChainsCompileUnderNamesThatTellTheirOps) {
  for (const char* text : kMixedCases | std::views::filter(exists_on_this_torch)) {
    ASSERT_TRUE(op_named("chain").accepts(chain_case(text))) << text;
    expect_compiled("generated", chain_case(text), 90);
  }
  const Case c = chain_case("f32[64] ops=t0=exp(x0);r1=mul(t0,#)");
  EXPECT_EQ(expect_compiled("generated", c, 80).at(0).entry, "chain_exp_mul");
}

class ChainKernels : public KernelTest {
 protected:
  static void expect_each_function_served(const char* dtype) {
    std::vector<Case> cases;
    for (const Function* function : computed_functions()) {
      cases.push_back(case_of(*function, dtype));
    }
    expect_served(cases, 1);
  }
};

TEST_P(ChainKernels, EachFunctionInFp32) { expect_each_function_served("f32"); }

TEST_P(ChainKernels, EachFunctionInBf16) { expect_each_function_served("bf16"); }

TEST_P(ChainKernels, EachFunctionInFp16) { expect_each_function_served("f16"); }

TEST_P(ChainKernels, MixedChains) {
  for (const char* text : kMixedCases | std::views::filter(exists_on_this_torch)) {
    expect_served({chain_case(text)}, 2);
  }
}

TEST_P(ChainKernels, RowsOfEachKindHaveStocksSums) {
  if (!kChainsAddRows) {
    GTEST_SKIP() << kWhyNoRowSums;
  }
  std::vector<Case> cases;
  for (const char* dtype : {"f32", "bf16"}) {
    for (const int columns : {32, 72, 120, 128, 248, 256, 776, 4096, 8160}) {
      cases.push_back(chain_case(
          fmt::format("{}[19,{}] ops=r0:2=row_mean(x0);r1=sub(x0,r0,#)", dtype, columns)));
    }
  }
  expect_served(cases, 2);
}

TEST_P(ChainKernels, AnchorsKeepTheirBits) {
  for (const Anchored& anchored : kAnchored) {
    expect_served(cases_of(anchored), 1);
  }
}

TEST_P(ChainKernels, OffsetsPast32Bits) {
  in_trial([](auto& /*context*/) {
    const Case c = chain_case("bf16[4294967311] -> #0 ops=x0=neg(x0);x0=add(x0,#,#)");
    const Implementation& generated = implementation_named(*c.op, "generated");
    Operands operands;
    operands.inputs = operands.destinations = {
        at::ones(c.inputs[0].sizes, at::dtype(at::kBFloat16).device(device()))};
    operands.attributes = c.attributes;
    operands.scalars = {4, 1, 0};
    TorchMemory memory(device());
    generated.prepare(c, generated.configurations(c)[0], Wait::kYes)->run(operands.call(), memory);
    EXPECT_EQ(operands.inputs[0].min().item().toFloat(), 3);
    EXPECT_EQ(operands.inputs[0].max().item().toFloat(), 3);
  });
}

INSTANTIATE_TEST_SUITE_P(On, ChainKernels, testing::Values(c10::kCUDA), device_name);

}  // namespace
}  // namespace simmer::test
