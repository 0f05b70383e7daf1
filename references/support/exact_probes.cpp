#include "references/support/exact_probes.h"

#include <ATen/ops/empty.h>

#include <array>
#include <limits>

#include "references/support/transfer.h"

namespace simmer {
namespace {

enum ProbeKind : std::uint8_t { kNormal, kSpecial, kAnyBits };

// clang-format off
constexpr std::array kSpecialValues{
    0.0, -0.0, 1.0, -1.0, kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN(),
    0x1.01p0, -0x1.03p0, 0x1.002p0, -0x1.006p0, 0x1p-8, 0x1p-11,  // ties in 16 bits
    65504.0, 65520.0, 0x1.fep127, 0x1.ffp127, -0x1.fffffep127,    // on the edge of overflow
    0x1p-126, -0x1p-149, 0x1p-133, -0x1p-134, 0x1p-24, 0x1p-25,   // subnormal, or half of that
    0.5, 3.0, -10.0, 88.8, -104.0};                               // up to where exp() saturates
// clang-format on

/// Repeats the special values over the tensor's memory. Neighbouring inputs get coprime periods, so
/// that each value meets each other.
void fill_special(const at::Tensor& tensor, std::size_t input) {
  constexpr std::array<std::int64_t, 3> kPeriods{29, 31, 37};
  const std::int64_t period = kPeriods[input % kPeriods.size()];
  const at::Tensor on_host = at::empty({period}, at::kDouble);
  for (std::int64_t i = 0; i < period; ++i) {
    on_host.mutable_data_ptr<double>()[i] = kSpecialValues[i % kSpecialValues.size()];
  }
  const at::Tensor values = transferred(on_host.to(tensor.scalar_type()), tensor.device());
  const std::int64_t span = span_of(tensor.sizes(), tensor.strides());
  const std::int64_t rest = span % period;
  tensor.as_strided({span / period, period}, {period, 1}).copy_(values);
  tensor.as_strided({rest}, {1}, tensor.storage_offset() + span - rest)
      .copy_(values.narrow(0, 0, rest));
}

void fill_any_bits(const at::Tensor& tensor, at::Generator& random) {
  const auto fill_as = [&]<typename T>(T /*zero*/) {
    tensor.view(c10::CppTypeToScalarType<T>::value)
        .random_(std::numeric_limits<T>::min(), std::nullopt, random);
  };
  switch (tensor.element_size()) {
    case 1:
      return fill_as(std::int8_t{});
    case 2:
      return fill_as(std::int16_t{});
    case 4:
      return fill_as(std::int32_t{});
    default:
      return fill_as(std::int64_t{});
  }
}

}  // namespace

std::vector<Probe> exact_probes() {
  return {{"normal data"}, {"special values"}, {"arbitrary bits"}};
}

void fill_for_exact_probe(int probe, Operands& operands, at::Generator& random) {
  for (std::size_t i = 0; i < operands.inputs.size(); ++i) {
    const at::Tensor input = writable(operands.inputs[i]);
    if (input.scalar_type() == at::kBool) {
      input.random_(0, 2, random);
    } else if (probe == kAnyBits || !input.is_floating_point()) {
      fill_any_bits(input, random);
    } else if (probe == kSpecial) {
      fill_special(input, i);
    } else {
      input.normal_(0, 2, random);
    }
  }
}

}  // namespace simmer
