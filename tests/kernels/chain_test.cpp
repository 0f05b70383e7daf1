#include <ATen/ops/ones.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "helpers.h"
#include "kernels/cuda/compiler.h"
#include "references/chain/function.h"

namespace simmer::test {
namespace {

using chain::Form;
using chain::Function;

Case chain_case(const std::string& text) { return gpu_case(op_named("chain"), text); }

/// The function in each of its forms, on tensors of one dtype. It ends within a pack.
Case case_of(const Function& function, const char* dtype) {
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
    // AdamW, behind clipping.
    "f32[99999] f32[] f32[99999] f32[99999] f32[99999] -> #0 #2 #3 #4 "
    "ops=x0=foreach_mul_by_tensor(x0,x1);x2=foreach_mul(x2,#);x3=foreach_lerp(x3,x0,#);"
    "x4=foreach_mul(x4,#);x4=foreach_addcmul(x4,x0,x0,#);t0=foreach_sqrt(x4);t0=foreach_div(t0,#);"
    "t0=foreach_add(t0,#);x2=foreach_addcdiv(x2,x3,t0,#)"};

TEST(ChainSources, EveryFunctionCompiles) {
  constexpr int kHopper = 90;
  std::string formulas = "#include \"kernels/pointwise/formulas.cuh\"\n";
  for (const Function& function : chain::functions()) {
    const Case c = case_of(function, "bf16");
    EXPECT_TRUE(c.op->accepts(c)) << c.text();
    // One unit for all, since each would take a third of a second.
    std::vector<std::string> parameters;
    for (const char kind : function.operands) {
      const char* const type = kind == 'm' ? "Flag" : kind == 't' ? "Half" : "Number";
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
  for (const char* text : kMixedCases) {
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
    for (const Function& function : chain::functions()) {
      cases.push_back(case_of(function, dtype));
    }
    expect_served(cases, 1);
  }
};

TEST_P(ChainKernels, EachFunctionInFp32) { expect_each_function_served("f32"); }

TEST_P(ChainKernels, EachFunctionInBf16) { expect_each_function_served("bf16"); }

TEST_P(ChainKernels, EachFunctionInFp16) { expect_each_function_served("f16"); }

TEST_P(ChainKernels, MixedChains) {
  for (const char* text : kMixedCases) {
    expect_served({chain_case(text)}, 2);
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
