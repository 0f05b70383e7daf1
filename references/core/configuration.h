#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace simmer {

/// One point of an implementation's search space: integers by name.
class Configuration {
 public:
  using Parameter = std::pair<std::string, std::int64_t>;

  Configuration() = default;
  Configuration(std::initializer_list<Parameter> parameters) : parameters_(parameters) {}
  /// The inverse of text(). Throws std::invalid_argument.
  static Configuration parse(std::string_view text);

  void add(std::string name, std::int64_t value);
  /// Values may come from a file: check the range before use.
  std::int64_t get(std::string_view name, std::int64_t absent = 0) const;
  /// For example "threads=256 width=8".
  std::string text() const;

  bool operator==(const Configuration&) const = default;

 private:
  std::vector<Parameter> parameters_;
};

}  // namespace simmer
