#include "kernels/cuda/wgmma/instruction.h"

#include <fmt/format.h>

namespace simmer::kernels::wgmma {

// The instruction names each of its registers, which no template can spell.
std::string definition(at::ScalarType dtype, int columns) {
  const int count = columns / 2;
  std::string registers;
  std::string operands;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ",", i);
    operands += fmt::format(R"({}"+f"(sums[{}]))", i == 0 ? "" : ",", i);
  }
  const auto input = [&](int index) { return fmt::format("%{}", count + index); };
  return fmt::format(
      R"(template <int kTransposesA, int kTransposesB>
__forceinline__ void product(float (&sums)[{0}], unsigned long long a, unsigned long long b,
                             int adds) {{
  asm volatile("{{.reg .pred p; setp.ne.b32 p, {7}, 0;"
               "wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} {{{3}}}, {5}, {6}, p, 1, 1, {8}, {9};}}"
               : {4} : "l"(a), "l"(b), "r"(adds), "n"(kTransposesA), "n"(kTransposesB));
}})",
      count, columns, dtype == at::kHalf ? "f16" : "bf16", registers, operands, input(0), input(1),
      input(2), input(3), input(4));
}

}  // namespace simmer::kernels::wgmma
