#include "kernels/cuda/wgmma/instruction.h"

#include <fmt/format.h>

namespace simmer::kernels::wgmma {

// The instruction names each of its registers, which no template can spell.
std::string definition(at::ScalarType dtype, int columns, OperandA a) {
  const int count = columns / 2;
  std::string registers;
  std::string operands;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ",", i);
    operands += fmt::format(R"({}"+f"(sums[{}]))", i == 0 ? "" : ",", i);
  }
  const bool is_shared = a == OperandA::kInSharedMemory;
  const auto input = [&](int index) { return fmt::format("%{}", count + index); };
  const std::string tail =
      is_shared ? fmt::format("{}, {}, p, 1, 1, {}, {}", input(4), input(0), input(2), input(3))
                : fmt::format("{{{}, {}, {}, {}}}, {}, p, 1, 1, {}", input(4), input(5), input(6),
                              input(7), input(0), input(3));
  return fmt::format(
      R"(template <int kTransposesA, int kTransposesB>
__forceinline__ void product(float (&sums)[{0}], {1} a, unsigned long long b, int adds) {{
  asm volatile("{{.reg .pred p; setp.ne.b32 p, {2}, 0;"
               "wgmma.mma_async.sync.aligned.m64n{3}k16.f32.{4}.{4} {{{5}}}, {6};}}"
               : {7} : "l"(b), "r"(adds), "n"(kTransposesA), "n"(kTransposesB), {8});
}})",
      count, is_shared ? "unsigned long long" : "const uint4&", input(1), columns,
      dtype == at::kHalf ? "f16" : "bf16", registers, tail, operands,
      is_shared ? R"("l"(a))" : R"("r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))");
}

}  // namespace simmer::kernels::wgmma
