#include "tools/commands/bench/case_list.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "cache/text.h"
#include "references/chain/row_sums.h"
#include "references/core/registry.h"
#include "references/core/text.h"
#include "tuner/stats/log.h"

namespace simmer::measure {
namespace {

using Words = std::vector<std::string>;

/// With one kind of line ending and one kind of blank, whichever editor saved it.
std::string plain_text(std::string text) {
  if (auto decoder = cache::Utf16Decoder::for_file(text)) {
    text = decoder->decode(text);
  }
  for (const char* blank : {"\t", "\u00a0", "\ufeff"}) {
    c10::ReplaceAll(text, blank, " ");
  }
  std::ranges::replace(text, '\r', '\n');
  return text;
}

/// Blanks inside brackets, or around the `=` of an attribute, part no words.
Words words_of(std::string_view line) {
  Words words;
  for (const std::string_view word : split(line, ' ')) {
    const std::string last = words.empty() ? "" : words.back();
    const bool is_open = std::ranges::count(last, '[') > std::ranges::count(last, ']');
    if (is_open || last.ends_with('=') || (!last.empty() && word.starts_with('='))) {
      words.back() += word;
    } else {
      words.emplace_back(word);
    }
  }
  return words;
}

bool consists_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == std::string_view::npos;
}

/// After the arrow, "#0" is no comment but a destination: the first input.
void drop_comment(Words& words) {
  const auto arrow = std::ranges::find(words, "->");
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (word->starts_with('#') && !(word > arrow && consists_of(word->substr(1), "0123456789"))) {
      words.erase(word, words.end());
      return;
    }
  }
}

/// A row of `simmer cache list` is DEVICE TORCH OP SPEEDUP WINNER CASE. The device and the winner
/// may have several words, but no word of a case looks like a speed-up.
void drop_other_columns(Words& words) {
  const auto speedup = std::ranges::find_if(words.rbegin(), words.rend(), [](const auto& word) {
    return word == "untimed" ||
           (word.ends_with('x') && consists_of(word.substr(0, word.size() - 1), "0123456789."));
  });
  if (speedup == words.rbegin() || words.rend() - speedup < 2) {
    return;
  }
  const auto winner = speedup.base();
  const auto operands = std::find_if(winner + 1, words.end(), [](const std::string& word) {
    return word.find('=') == std::string::npos;
  });
  Words kept{speedup[1]};
  kept.insert(kept.end(), operands, words.end());
  words = std::move(kept);
}

bool is_heading(const Words& words) {
  return !words.empty() && words.back() == "CASE" && std::ranges::count(words, "OP") > 0;
}

std::string for_this_torch(std::string_view cases) {
  std::string kept;
  for (const std::string_view line : split(cases, '\n')) {
    if (!line.starts_with("chain ") || chain::exists_on_this_torch(line)) {
      kept.append(line).push_back('\n');
    }
  }
  return kept;
}

}  // namespace

std::vector<Measurement> read_cases(const std::string& text, c10::Device device) {
  constexpr std::string_view kGroup = "# group ";
  std::vector<Measurement> measurements;
  std::string group;
  const std::string plain = plain_text(text);
  for (const std::string_view typed : split(plain, '\n')) {
    Words words = words_of(cache::printable(typed));
    if (const std::string all = c10::Join(" ", words); all.starts_with(kGroup)) {
      group = all.substr(kGroup.size(), all.find(" #", kGroup.size()) - kGroup.size());
    }
    drop_comment(words);
    if (words.empty() || is_heading(words)) {
      continue;
    }
    drop_other_columns(words);
    const std::string line = c10::Join(" ", words);
    Measurement& measurement = measurements.emplace_back(Measurement{group, line});
    try {
      measurement.c = parse_case(line, device);
    } catch (const std::exception& error) {
      measurement.failure = log::summary(error);
    }
  }
  return measurements;
}

std::string built_in_cases(c10::DeviceType device) {
  constexpr std::string_view kForGpu =
#include "tools/commands/bench/cases/cuda.txt.inc"
      ;
  constexpr std::string_view kForCpu =
#include "tools/commands/bench/cases/cpu.txt.inc"
      ;
  const bool is_gpu = device == c10::kCUDA;
  std::string text = for_this_torch(is_gpu ? kForGpu : kForCpu) + "# group typical\n";
  // An op that is in none of the listed models brings a case of its own.
  const std::int64_t unit = is_gpu ? 1024 : 32;
  const auto runs_here = [&](const auto* each) { return each->traits().device == device; };
  for (const Op* op : Registry::built_in().ops()) {
    if (!op->declaration().typical.empty() &&
        text.find("\n" + op->name() + " ") == std::string::npos &&
        std::ranges::any_of(Registry::built_in().implementations(*op), runs_here)) {
      const Case c =
          op->typical_case(device, is_gpu ? at::kBFloat16 : at::kFloat, 8 * unit, 4 * unit, unit);
      text += op->name() + " " + c.text() + "\n";
    }
  }
  return text;
}

void keep_only(std::string_view op_or_family, const std::string& list_name,
               std::vector<Measurement>& measurements) {
  std::set<std::string> families;
  std::erase_if(measurements, [&](const Measurement& measurement) {
    if (!measurement.c) {
      return split_once(measurement.line, ' ').first != op_or_family;
    }
    const Op& op = *measurement.c->op;
    families.insert(family_of(op));
    return op.name() != op_or_family && family_of(op) != op_or_family;
  });
  if (measurements.empty()) {
    std::string known;
    for (const std::string& family : families) {
      known += (known.empty() ? "; there are some of " : ", ") + family;
    }
    throw std::invalid_argument("there are no cases of '" + std::string(op_or_family) + "' in " +
                                list_name + known);
  }
}

}  // namespace simmer::measure
