// Case and class texts are keys of users' caches, and the shipped prior was fitted on each case's
// work and features. So none of them may change by accident.

#include <c10/util/StringUtil.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>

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

TEST(StoredTexts, AreThoseOfEarlierReleases) {
  std::ifstream file(std::filesystem::path(__FILE__).replace_filename("stored_texts.txt"));
  int checked = 0;
  for (std::string line; std::getline(file, line);) {
    const auto [device, rest] = split_once(line, ' ');
    const auto [name, text] = split_once(split_once(rest, '|').first, ' ');
#ifdef SIMMER_CPU_ONLY
    if (device != "cpu") {
      continue;
    }
#endif
    const Op* const op = Registry::built_in().find_op(name);
    ASSERT_NE(op, nullptr) << line;
    const Case c = Case::parse(*op, c10::Device(std::string(device)), text);
    ASSERT_TRUE(op->accepts(c)) << line;
    EXPECT_EQ(stored_texts_of(c), line);
    ++checked;
  }
  EXPECT_GT(checked, 10);
}

}  // namespace
}  // namespace simmer::test
