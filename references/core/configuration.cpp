#include "references/core/configuration.h"

#include <algorithm>

#include "references/core/text.h"

namespace simmer {

Configuration Configuration::parse(std::string_view text) {
  Configuration configuration;
  for (const auto word : split(text, ' ')) {
    const auto [name, value] = split_once(word, '=');
    configuration.add(std::string(name), parse_integer(value));
  }
  return configuration;
}

void Configuration::add(std::string name, std::int64_t value) {
  parameters_.emplace_back(std::move(name), value);
}

std::int64_t Configuration::get(std::string_view name, std::int64_t absent) const {
  const auto found = std::ranges::find(parameters_, name, &Parameter::first);
  return found == parameters_.end() ? absent : found->second;
}

std::string Configuration::text() const {
  std::string text;
  for (const auto& [name, value] : parameters_) {
    text += (text.empty() ? "" : " ") + name + "=" + std::to_string(value);
  }
  return text;
}

}  // namespace simmer
