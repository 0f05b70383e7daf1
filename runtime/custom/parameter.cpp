#include "runtime/custom/parameter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "references/core/text.h"

namespace simmer::runtime {
namespace {

using c10::TypeKind;

/// As a double, a NaN that no arithmetic yields.
constexpr std::int64_t kNoneCode = 0x7ff4'0000'0000'0001;
constexpr std::string_view kNone = "None";

/// Numbers the strings that ops have been called with.
class Words {
 public:
  static Words& instance() {
    static auto* const words = new Words;
    return *words;
  }

  std::optional<std::int64_t> code_of(std::string_view word) {
    constexpr std::size_t kMostWords = 1024;
    const auto is_plain = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
    };
    const std::scoped_lock lock(mutex_);
    const std::int64_t code = std::ranges::find(words_, word) - words_.begin();
    if (code == std::ssize(words_)) {
      if (words_.size() >= kMostWords || !std::ranges::all_of(word, is_plain)) {
        return std::nullopt;
      }
      words_.emplace_back(word);
    }
    return code;
  }

  std::string word_of(std::int64_t code) {
    const std::scoped_lock lock(mutex_);
    return words_.at(code);
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> words_{""};
};

}  // namespace

Parameter::Parameter(const std::string& op, const c10::Argument& argument)
    : name_(argument.name()),
      type_(argument.real_type()),
      kind_(type_->kind()),
      is_optional_(kind_ == TypeKind::OptionalType) {
  if (is_optional_) {
    kind_ = type_->containedType(0)->kind();
  }
  constexpr std::array kKinds{TypeKind::TensorType, TypeKind::IntType, TypeKind::FloatType,
                              TypeKind::BoolType, TypeKind::StringType};
  TORCH_CHECK_TYPE(std::ranges::count(kKinds, kind_) > 0 && argument.alias_info() == nullptr, op,
                   ": parameter '", name_, "' is ", argument,
                   "; expected Tensor, int, float, bool or str, each perhaps optional");
}

void Parameter::check(const std::string& op, const c10::IValue& value) const {
  const bool is_absent = value.isNone() || (value.isTensor() && !value.toTensor().defined());
  const bool fits = is_absent ? is_optional_
                              : (value.isTensor() && is_tensor()) ||
                                    (value.isInt() && kind_ == TypeKind::IntType) ||
                                    (value.isDouble() && kind_ == TypeKind::FloatType) ||
                                    (value.isBool() && kind_ == TypeKind::BoolType) ||
                                    (value.isString() && kind_ == TypeKind::StringType);
  TORCH_CHECK_TYPE(fits, op, ": argument '", name_, "' is ",
                   is_absent ? "absent" : value.type()->str(), "; expected ", type_->str());
}

std::optional<std::int64_t> Parameter::encode(const c10::IValue& value) const {
  if (value.isNone()) {
    return kNoneCode;
  }
  if (value.isString()) {
    return Words::instance().code_of(value.toStringRef());
  }
  if (value.isBool()) {
    return value.toBool() ? 1 : 0;
  }
  const auto code = value.isInt() ? value.toInt() : std::bit_cast<std::int64_t>(value.toDouble());
  return code == kNoneCode ? std::nullopt : std::optional(code);
}

c10::IValue Parameter::decode(std::int64_t code) const {
  if (code == kNoneCode) {
    return {};
  }
  switch (kind_) {
    case TypeKind::StringType:
      return Words::instance().word_of(code);
    case TypeKind::FloatType:
      return std::bit_cast<double>(code);
    case TypeKind::BoolType:
      return code != 0;
    default:
      return code;
  }
}

std::string Parameter::text_of(std::int64_t code) const {
  if (code == kNoneCode) {
    return std::string(kNone);
  }
  if (kind_ == TypeKind::StringType) {
    return "'" + Words::instance().word_of(code) + "'";
  }
  if (kind_ == TypeKind::FloatType) {
    std::array<char, 32> digits{};
    return {digits.data(),
            std::to_chars(digits.begin(), digits.end(), std::bit_cast<double>(code)).ptr};
  }
  return std::to_string(code);
}

std::int64_t Parameter::parse(std::string_view text) const {
  std::optional<std::int64_t> code;
  if (text == kNone && is_optional_) {
    code = kNoneCode;
  } else if (kind_ == TypeKind::StringType) {
    if (text.size() >= 2 && text.starts_with('\'') && text.ends_with('\'')) {
      code = Words::instance().code_of(text.substr(1, text.size() - 2));
    }
  } else if (kind_ == TypeKind::FloatType) {
    if (double value = 0; std::from_chars(text.begin(), text.end(), value).ptr == text.end()) {
      code = std::bit_cast<std::int64_t>(value);
    }
  } else {
    code = parse_integer(text);
  }
  if (!code) {
    throw std::invalid_argument("'" + std::string(text) + "' is no value for " + name_);
  }
  return *code;
}

}  // namespace simmer::runtime
