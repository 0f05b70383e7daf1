#include "references/support/mapping.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "references/support/exact_probes.h"

namespace simmer {

MappingOp::MappingOp(Declaration declaration)
    : Op([&] {
        declaration.family = "pointwise";
        declaration.fewest_elements = 1 << 18;
        declaration.probes = exact_probes();
        return std::move(declaration);
      }()) {}

std::string MappingOp::class_of(const Case& c) const {
  const Mapping map = mapping(c);
  std::set<std::string> kinds;
  for (const Loop& loop : map.loops) {
    kinds.insert(loop.text());
  }
  std::string text = map.formula + " " + std::string(dtype_name(map.common));
  for (const std::string& kind : kinds) {
    text += ", " + kind;
  }
  if (map.loops.size() > 1) {
    text += ", " + std::to_string(map.loops.size()) + " parts";
  } else if (!c.attributes.empty() && c.attributes.front() != 0) {
    text += ", " + attribute_names().front();
  }
  const bool in_place = !c.destinations.empty() && c.destinations[0].alias >= 0;
  return text + (in_place ? ", in-place" : "");
}

Work MappingOp::work(const Case& c) const {
  const TensorSpec result = mapping(c).result;
  std::int64_t bytes = result.numel() * result.element_size();
  for (const TensorSpec& input : c.inputs) {
    bytes += std::min(input.numel(), input.span()) * input.element_size();
  }
  return {.flops = static_cast<double>(result.numel()), .bytes = static_cast<double>(bytes)};
}

Features MappingOp::features(const Case& c) const {
  const Mapping map = mapping(c);
  const Loop& loop = *std::ranges::max_element(map.loops, {}, &Loop::count);
  const auto log2 = [](std::int64_t value) { return std::log2(static_cast<float>(value)); };
  const auto has_other_dtype = [&](const Loop::Operand& operand) {
    return operand.dtype != map.result.dtype;
  };
  const auto share = [&](Access access) {
    return static_cast<float>(std::ranges::count(loop.operands, access, &Loop::Operand::access)) /
           static_cast<float>(loop.operands.size());
  };
  return {(log2(loop.extents[0]) - 12) / 8,
          log2(loop.rank()),
          log2(loop.width) - 2,
          log2(map.result.element_size()) - 1,
          log2(std::ssize(map.loops)),
          loop.is_transposing() ? 1.0F : 0.0F,
          std::ranges::any_of(loop.operands, has_other_dtype) ? 1.0F : 0.0F,
          share(Access::kGathered),
          share(Access::kRepeated)};
}

void MappingOp::generate(const Case& c, int probe, Operands& operands,
                         at::Generator& random) const {
  fill_for_exact_probe(probe, operands, random);
  operands.scalars = probe_scalars(c, probe);
}

std::vector<Axis> MappingOp::axes(const Case& c) const {
  const TensorSpec result = mapping(c).result;
  std::vector<Axis> axes;
  for (int dim = 0; dim < result.dim(); ++dim) {
    Axis axis{.extent = result.sizes[dim], .result_dims = {dim}};
    bool is_in_an_input = false;
    for (const TensorSpec& input : c.inputs) {
      const int own = dim - (result.dim() - input.dim());
      const bool has_it = own >= 0 && input.sizes[own] == axis.extent;
      axis.input_dims.push_back(has_it ? own : Axis::kAbsent);
      is_in_an_input = is_in_an_input || has_it;
    }
    if (is_in_an_input && !moves_along(c, dim)) {
      axes.push_back(std::move(axis));
    }
  }
  return axes;
}

}  // namespace simmer
