#include "references/chain/anchor.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "references/core/registry.h"
#include "references/core/text.h"

namespace simmer::chain {
namespace {

constexpr std::string_view kNothing = "-";

std::string field_of(std::string words) {
  std::ranges::replace(words, ' ', ',');
  return words.empty() ? std::string(kNothing) : words;
}

std::string words_of(std::string_view field) {
  std::string words(field == kNothing ? "" : field);
  std::ranges::replace(words, ',', ' ');
  return words;
}

void require_anchor(bool holds) {
  if (!holds) {
    throw std::invalid_argument("a chain's anchor names no call that one of its kernels serves");
  }
}

int port_of(std::string_view field) {
  constexpr std::int64_t kMostTensors = 16;
  const std::int64_t index = field == kNothing ? Ports::kNone : parse_integer(field);
  require_anchor(index >= Ports::kNone && index < kMostTensors);
  return static_cast<int>(index);
}

}  // namespace

Anchor Anchor::parse(std::string_view text, const Case& chain) {
  const auto fields = split(text, '/');
  require_anchor(fields.size() == 6);
  const Op* const op = Registry::built_in().find_op(fields[0]);
  require_anchor(op != nullptr);
  Anchor anchor{.c = Case::parse(*op, chain.device, words_of(fields[3])),
                .configuration = Configuration::parse(words_of(fields[2]))};

  const auto first = static_cast<int>(chain.inputs.size()) - op->declaration().inputs;
  require_anchor(first >= 0 && first < std::ssize(chain.inputs));
  anchor.c.inputs.assign(chain.inputs.begin() + first, chain.inputs.end());
  for (const auto& [spec, alias] : chain.destinations) {
    if (alias >= first) {
      anchor.c.destinations.push_back({spec, alias - first});
    }
  }
  require_anchor(op->accepts(anchor.c));
  const auto implementations = Registry::built_in().implementations(*op);
  const auto found = std::ranges::find(implementations, fields[1], &Implementation::name);
  require_anchor(found != implementations.end() && (*found)->traits().anchors);
  anchor.implementation = *found;

  const auto [result, dtype] = split_once(fields[5], ':');
  anchor.ports = {port_of(fields[4]), port_of(result)};
  if (anchor.ports.result != Ports::kNone) {
    anchor.ports.result_dtype = TensorSpec::parse(std::string(dtype) + "[]").dtype;
  }
  require_anchor(anchor.ports.input < std::ssize(anchor.c.inputs) && anchor.layout().is_dense() &&
                 anchor.text() == text);
  return anchor;
}

std::string Anchor::text() const {
  const auto [input, result, dtype] = ports;
  return fmt::format(
      "{}/{}/{}/{}/{}/{}", c.op->name(), implementation->name(), field_of(configuration.text()),
      field_of(Case{.op = c.op, .attributes = c.attributes}.text()),
      field_of(input == Ports::kNone ? "" : std::to_string(input)),
      field_of(result == Ports::kNone ? "" : fmt::format("{}:{}", result, dtype_name(dtype))));
}

}  // namespace simmer::chain
