// Case and class texts are keys of users' caches, and the shipped prior was fitted on each case's
// work and features. So none of them may change by accident.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>

#include "references/core/overload.h"
#include "references/core/registry.h"
#include "references/core/text.h"

namespace simmer::test {
namespace {

/// "DEVICE OP CASE | FAMILY | CLASS | FLOPS BYTES TENSOR_CORES | FEATURES IN THOUSANDTHS"
std::string stored_texts_of(const Case& c) {
  const Op& op = *c.op;
  const Work work = op.work(c);
  std::string line =
      c10::str(c.device.type(), " ", op.name(), " ", c.text(), " | ", op.family(), " | ",
               op.class_of(c), " | ", work.flops, " ", work.bytes, " ", work.tensor_cores, " |");
  for (const float feature : op.features(c)) {
    line += c10::str(" ", std::lround(feature * 1000));
  }
  return line;
}

/// The lines of the golden file, each with its case on `device`, or else on the one that it names.
std::vector<std::pair<std::string, Case>> stored_cases(std::optional<c10::Device> device = {}) {
  std::ifstream file(std::filesystem::path(__FILE__).replace_filename("stored_texts.txt"));
  std::vector<std::pair<std::string, Case>> cases;
  for (std::string line; std::getline(file, line);) {
    const auto [named, rest] = split_once(line, ' ');
    const auto [name, text] = split_once(split_once(rest, '|').first, ' ');
    cases.emplace_back(
        line, Case::parse(op_named(name), device.value_or(c10::Device(std::string(named))), text));
  }
  return cases;
}

TEST(StoredTexts, AreThoseOfEarlierReleases) {
  const auto cases = stored_cases();
  ASSERT_GT(cases.size(), 300);
  for (const auto& [line, c] : cases) {
    ASSERT_TRUE(c.op->accepts(c)) << line;
    EXPECT_EQ(stored_texts_of(c), line);
  }
}

/// Their memory is never touched.
Operands operands_of(const Case& c) {
  const auto tensor_of = [](const TensorSpec& spec) {
    const std::int64_t offset =
        spec.defined() ? spec.alignment % kFullAlignment / spec.element_size() : 0;
    return spec.defined() ? at::empty({offset + spec.span()}, spec.dtype)
                                .as_strided(spec.sizes, spec.strides, offset)
                          : at::Tensor();
  };
  Operands operands;
  std::ranges::transform(c.inputs, std::back_inserter(operands.inputs), tensor_of);
  for (const auto& [spec, alias] : c.destinations) {
    operands.destinations.push_back(alias >= 0 ? operands.inputs[alias] : tensor_of(spec));
  }
  operands.attributes = c.attributes;
  operands.scalars.assign(c.op->family() == "foreach" ? c.destinations.size() : 2, 0.5);
  return operands;
}

struct Intercepted : std::exception {
  std::string text;
};

TEST(StoredTexts, AreWhatTheHooksMakeOfATensCalls) {
  std::vector<c10::RegistrationHandleRAII> hooks;
  for (const Op* op : Registry::built_in().ops()) {
    op->note_extension();  // so that it is intercepted on the CPU
    for (const auto& overload : op->declaration().overloads) {
      if (const c10::KernelFunction hook = overload->hook(*op); hook.isValid()) {
        hooks.push_back(c10::Dispatcher::singleton().registerImpl(
            torch::jit::parseName(overload->name()), c10::DispatchKey::BackendSelect, hook,
            std::nullopt, nullptr, __FILE__));
      }
    }
  }
  const auto restore = c10::make_scope_exit([] { router = {}; });
  router = {.wants = [](c10::DispatchKey) { return true; },
            .serve = [](const Op& op, const Call& call, Outputs&) -> bool {
              Intercepted intercepted;
              intercepted.text = op.name() + " " + Case::of(op, call).text();
              throw intercepted;
            },
            .takes_small_calls = true};

  // On the CPU, rms_norm would fall apart on its way through autograd.
  const at::AutoDispatchBelowAutograd below_autograd;
  std::set<const Op*> checked;
  for (auto [line, c] : stored_cases(c10::kCPU)) {
    // The first have hooks of their own, and the second are not the calls that they stand for.
    if (c.op->declaration().records_graph || c.op->declaration().is_representative ||
        !c.op->settings_hold(c)) {
      continue;
    }
    c.exact = false;
    Operands operands = operands_of(c);
    const auto& overload = *std::ranges::find_if(
        c.op->declaration().overloads,
        [&](const auto& each) { return each->fits(c.attributes, !c.destinations.empty()); });
    try {
      overload->call(operands.call());
      ADD_FAILURE() << "not intercepted: " << line;
    } catch (const Intercepted& intercepted) {
      EXPECT_EQ(intercepted.text, c.op->name() + " " + c.text());
      checked.insert(c.op);
    }
  }
  EXPECT_GE(checked.size(), 60);
}

}  // namespace
}  // namespace simmer::test
