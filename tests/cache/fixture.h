#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "cache/store.h"

namespace simmer::cache {

/// A case on which "padded:align=8" passed and won.
inline Record sample_record(const std::string& case_text, std::int64_t time = 1000) {
  return {.gpu = {.name = "NVIDIA H200", .capability = 90, .processors = 132},
          .torch = "2.11.0",
          .op = "mm",
          .case_text = case_text,
          .class_text = "bf16 ragged",
          .findings = {{.implementation = "stock", .verdict = Verdict::kPassed, .device_us = 30},
                       {.implementation = "padded",
                        .configuration = "align=8",
                        .fingerprint = "f1",
                        .verdict = Verdict::kPassed,
                        .device_us = 10,
                        .host_us = 1.0 / 3,
                        .setup_us = 250}},
          .winner = "padded:align=8",
          .speedup = 3,
          .time = time};
}

inline Record untuned_record(const std::string& case_text, std::int64_t time = 1000) {
  Record record = sample_record(case_text, time);
  record.findings.clear();
  record.winner.clear();
  record.speedup = 1;
  record.calls_per_second = 40;
  return record;
}

inline Record rejecting_record(const std::string& case_text, std::int64_t time,
                               const std::string& reason = "wrong") {
  Record record = sample_record(case_text, time);
  record.findings[1].verdict = Verdict::kRejected;
  record.findings[1].reason = reason;
  record.winner = "stock";
  record.speedup = 1;
  return record;
}

inline std::string contents_of(const std::filesystem::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

/// Named like the file that a job writes.
inline constexpr const char* kWritersFile = "01234567890123456789-1.jsonl";

/// A cache in a temporary folder, and the trouble that its stores report.
class CacheTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "simmer-XXXXXX";
    ASSERT_NE(::mkdtemp(pattern.data()), nullptr);
    folder_ = pattern;
  }

  void TearDown() override { std::filesystem::remove_all(folder_); }

  Store open(Locations locations,
             std::shared_ptr<FileSystem> file_system = std::make_shared<FileSystem>()) {
    return {std::move(locations),
            [this](const std::string& message) { trouble_.push_back(message); },
            std::move(file_system)};
  }

  Store open() { return open({.writable = folder_}); }

  void write_file(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
  }

  std::vector<std::string> stored_cases() {
    std::vector<std::string> cases;
    for (const Record& record : open().load()) {
      cases.push_back(record.case_text);
    }
    return cases;
  }

  std::filesystem::path folder_;
  std::vector<std::string> trouble_;
};

}  // namespace simmer::cache
