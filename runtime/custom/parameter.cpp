#include "runtime/custom/parameter.h"

#include <ATen/core/List.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <mutex>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "references/core/text.h"

namespace simmer::runtime {
namespace {

using c10::TypeKind;

/// As a double, a NaN that no arithmetic yields.
constexpr std::int64_t kNoneCode = 0x7ff4'0000'0000'0001;
constexpr std::string_view kNone = "None";

/// A Scalar is a double's bits, or else this NaN with a small integer as its payload.
constexpr std::int64_t kIntegerScalar = 0x7ff5'0000'0000'0000;
constexpr std::int64_t kScalarOffset = std::int64_t{1} << 47;

/// Numbers the strings and lists that ops have been called with.
class Words {
 public:
  static Words& instance() {
    static auto* const words = new Words;
    return *words;
  }

  std::optional<std::int64_t> code_of(const std::string& word, std::string_view punctuation) {
    constexpr std::size_t kMostWords = 1 << 16;
    const auto is_plain = [&](unsigned char letter) {
      return std::isalnum(letter) != 0 || punctuation.find(letter) != std::string_view::npos;
    };
    const std::scoped_lock lock(mutex_);
    if (!std::ranges::all_of(word, is_plain) ||
        (words_.size() >= kMostWords && !codes_.contains(word))) {
      return std::nullopt;
    }
    const auto [found, is_new] = codes_.try_emplace(word, std::ssize(words_));
    if (is_new) {
      words_.push_back(word);
    }
    return found->second;
  }

  std::string word_of(std::int64_t code) {
    const std::scoped_lock lock(mutex_);
    return words_.at(code);
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> words_{""};
  std::unordered_map<std::string, std::int64_t> codes_{{"", 0}};
};

constexpr std::string_view kInStrings = "_-.";
constexpr std::string_view kInLists = ",+-.";

std::optional<double> parse_real(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return end == text.end() && error == std::errc() ? std::optional(value) : std::nullopt;
}

std::optional<std::int64_t> code_of_scalar(std::int64_t value) {
  return value >= -kScalarOffset && value < kScalarOffset
             ? std::optional(kIntegerScalar + kScalarOffset + value)
             : std::nullopt;
}

bool is_integer_scalar(std::int64_t code) { return code >> 48 == kIntegerScalar >> 48; }

/// Empty unless its elements are plain numbers.
std::optional<std::int64_t> code_of_list(c10::ArrayRef<c10::IValue> values) {
  std::string word;
  for (const c10::IValue& value : values) {
    word += word.empty() ? "" : ",";
    if (value.isDouble()) {
      word += fmt::to_string(value.toDouble());
    } else if (value.isInt() || value.isBool()) {
      word += std::to_string(value.isInt() ? value.toInt() : std::int64_t{value.toBool()});
    } else {
      return std::nullopt;
    }
  }
  return Words::instance().code_of(word, kInLists);
}

template <typename Element>
c10::IValue list_of(std::int64_t code) {
  c10::List<Element> list;
  const std::string word = Words::instance().word_of(code);
  for (const std::string_view part : split(word, ',')) {
    list.push_back(std::is_floating_point_v<Element>
                       ? static_cast<Element>(parse_real(part).value_or(0))
                       : static_cast<Element>(parse_integer(part)));
  }
  return list;
}

}  // namespace

Parameter::Parameter(const c10::Argument& argument)
    : name_(argument.name()), type_(argument.real_type()) {
  c10::TypePtr element = type_;
  while (element->kind() == TypeKind::OptionalType || element->kind() == TypeKind::ListType) {
    (element->kind() == TypeKind::ListType ? is_list_ : is_optional_) = true;
    element = element->containedType(0);
  }
  kind_ = element->kind();
}

bool Parameter::is_plain() const {
  constexpr std::array kKinds{TypeKind::TensorType, TypeKind::IntType, TypeKind::FloatType,
                              TypeKind::BoolType, TypeKind::StringType};
  return !is_list_ && std::ranges::count(kKinds, kind_) > 0;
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
  if (is_tensor_list()) {
    return std::ssize(value.toListRef());
  }
  // A function in Python would get these as mere numbers.
  if (kind_ == TypeKind::LayoutType || kind_ == TypeKind::MemoryFormatType ||
      (kind_ == TypeKind::NumberType && (is_list_ || value.isBool()))) {
    return std::nullopt;
  }
  if (value.isList()) {
    return code_of_list(value.toListRef());
  }
  if (value.isString()) {
    return Words::instance().code_of(value.toStringRef(), kInStrings);
  }
  if (value.isBool()) {
    return value.toBool() ? 1 : 0;
  }
  if (value.isInt()) {
    return kind_ == TypeKind::NumberType ? code_of_scalar(value.toInt())
           : value.toInt() == kNoneCode  ? std::nullopt
                                         : std::optional(value.toInt());
  }
  if (!value.isDouble()) {
    return std::nullopt;  // symbolic, complex, or a device
  }
  const auto code = std::bit_cast<std::int64_t>(value.toDouble());
  return code == kNoneCode || is_integer_scalar(code) ? std::nullopt : std::optional(code);
}

c10::IValue Parameter::decode(std::int64_t code) const {
  if (code == kNoneCode) {
    return {};
  }
  switch (kind_) {
    case TypeKind::StringType:
      return Words::instance().word_of(code);
    case TypeKind::NumberType:
      return is_integer_scalar(code) ? c10::IValue(code - kIntegerScalar - kScalarOffset)
                                     : c10::IValue(std::bit_cast<double>(code));
    case TypeKind::FloatType:
      return is_list_ ? list_of<double>(code) : std::bit_cast<double>(code);
    case TypeKind::BoolType:
      return is_list_ ? list_of<bool>(code) : code != 0;
    default:
      return is_list_ ? list_of<std::int64_t>(code) : code;
  }
}

std::string Parameter::text_of(std::int64_t code) const {
  if (code == kNoneCode) {
    return std::string(kNone);
  }
  if (kind_ == TypeKind::StringType) {
    return "'" + Words::instance().word_of(code) + "'";
  }
  if (is_list_ && !is_tensor_list()) {
    return "(" + Words::instance().word_of(code) + ")";
  }
  if (kind_ == TypeKind::NumberType) {
    // With a point, since an integer promotes in another way.
    return is_integer_scalar(code) ? std::to_string(decode(code).toInt())
                                   : fmt::format("{:#}", std::bit_cast<double>(code));
  }
  if (kind_ == TypeKind::FloatType) {
    std::array<char, 32> digits{};
    return {digits.data(),
            std::to_chars(digits.begin(), digits.end(), std::bit_cast<double>(code)).ptr};
  }
  return std::to_string(code);
}

std::int64_t Parameter::parse(std::string_view text) const {
  const auto word_within = [&](char open, char close, std::string_view punctuation) {
    return text.size() >= 2 && text.starts_with(open) && text.ends_with(close)
               ? Words::instance().code_of(std::string(text.substr(1, text.size() - 2)),
                                           punctuation)
               : std::nullopt;
  };
  const bool is_integer = text.find_first_not_of("-0123456789") == std::string_view::npos;
  std::optional<std::int64_t> code;
  if (text == kNone && is_optional_) {
    code = kNoneCode;
  } else if (kind_ == TypeKind::StringType) {
    code = word_within('\'', '\'', kInStrings);
  } else if (is_list_ && !is_tensor_list()) {
    code = word_within('(', ')', kInLists);
  } else if (kind_ == TypeKind::NumberType && is_integer) {
    code = code_of_scalar(parse_integer(text));
  } else if (kind_ != TypeKind::FloatType && kind_ != TypeKind::NumberType) {
    code = parse_integer(text);
  } else if (const auto value = parse_real(text)) {
    code = std::bit_cast<std::int64_t>(*value);
  }
  if (!code) {
    throw std::invalid_argument("'" + std::string(text) + "' is no value for " + name_);
  }
  return *code;
}

}  // namespace simmer::runtime
