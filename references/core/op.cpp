#include "references/core/op.h"

#include <c10/util/StringUtil.h>

#include <algorithm>

#include "references/core/overload.h"
#include "references/core/registry.h"
#include "references/core/text.h"

namespace simmer {

Declaration Declaration::backward(int own_inputs, Overloads own_overloads,
                                  std::string own_typical) const {
  Declaration other = *this;
  other.name += "_backward";
  other.inputs = own_inputs;
  other.overloads = std::move(own_overloads);
  other.typical = std::move(own_typical);
  other.entry = entry.empty() ? overloads.front()->name() : entry;
  return other;
}

Op::Op(Declaration declaration) : declaration_(std::move(declaration)) {
  if (declaration_.family.empty()) {
    declaration_.family = declaration_.name;
  }
}

std::string Op::text_of(std::size_t /*attribute*/, std::int64_t value) const {
  return std::to_string(value);
}

std::int64_t Op::value_of(std::size_t /*attribute*/, std::string_view text) const {
  return parse_integer(text);
}

Case Op::typical_case(c10::Device device, at::ScalarType dtype, std::int64_t m, std::int64_t n,
                      std::int64_t k) const {
  std::string text;
  bool in_brackets = false;
  for (const char letter : declaration_.typical) {
    if (letter == '[' && (text.empty() || text.back() == ' ')) {
      text += dtype_name(dtype);
    }
    in_brackets = letter == '[' || (in_brackets && letter != ']');
    const std::size_t extent = in_brackets ? std::string_view("mnk").find(letter) : text.npos;
    text += extent == text.npos ? std::string(1, letter)
                                : std::to_string(std::array{m, n, k}.at(extent));
  }
  return Case::parse(*this, device, text);
}

bool Op::settings_hold(const Case& c) const {
  return std::ranges::none_of(declaration_.overloads, [&](const auto& overload) {
    return overload->is_overridden(backend_of(c.device));
  });
}

Outputs Op::stock(const Call& call) const {
  for (const auto& overload : declaration_.overloads) {
    if (overload->fits(call.attributes, !call.destinations.empty())) {
      return overload->call(call);
    }
  }
  TORCH_CHECK(false, name(), " has no overload for this call");
}

const Op& declare(std::unique_ptr<const Op> op) {
  for (const auto& overload : op->declaration().overloads) {
    overload->define(*op);
  }
  Registry::built_in().add_own(*op);
  return *op.release();  // hooks may run during exit
}

const Op& op_named(std::string_view name) {
  const Op* const op = Registry::built_in().find_op(name);
  if (op == nullptr) {
    std::vector<std::string> names;
    for (const Op* each : Registry::built_in().ops()) {
      names.push_back(each->name());
    }
    TORCH_CHECK_VALUE(false, "there is no op '", name, "'; expected one of ",
                      c10::Join(", ", names));
  }
  return *op;
}

}  // namespace simmer
