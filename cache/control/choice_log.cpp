#include "cache/control/choice_log.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

namespace simmer::cache {
namespace {

using Clock = std::chrono::system_clock;

std::string in_utc(Clock::time_point time, const char* format) {
  const std::time_t seconds = Clock::to_time_t(time);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, gmtime_r(&seconds, &parts))};
}

std::string file_name() {
  std::array<char, 65> host{};
  gethostname(host.data(), host.size() - 1);
  const char* const rank = std::getenv("RANK");
  return in_utc(Clock::now(), "%Y%m%dT%H%M%SZ-") + host.data() + "-" + std::to_string(getpid()) +
         (rank != nullptr ? "-rank" + std::to_string(std::strtol(rank, nullptr, 10)) : "") +
         ".jsonl";
}

std::string line_of(const Change& change) {
  const auto milliseconds = change.time.time_since_epoch() / std::chrono::milliseconds(1) % 1000;
  const std::string fraction = std::to_string(1000 + milliseconds).substr(1);
  nlohmann::ordered_json line{{"time", in_utc(change.time, "%FT%T.") + fraction + "Z"}};
  if (change.op.empty()) {
    line["orders"] = change.reason;
  } else {
    line["op"] = change.op;
    line["case"] = change.case_text;
    line["implementation"] = change.implementation;
    line["evidence"] = change.reason;
  }
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

ChoiceLog::ChoiceLog(const std::filesystem::path& cache) : file_(cache / "choices" / file_name()) {}

void ChoiceLog::append(FileSystem& files, std::span<const Change> changes) {
  std::string lines;
  for (const Change& change : changes) {
    lines += line_of(change);
  }
  if (bytes_ >= kFileBytes) {
    bytes_ = 0;
    files.rename(file_, std::filesystem::path(file_).replace_extension(".earlier.jsonl"));
  }
  bytes_ += lines.size();
  try {
    files.append(file_, lines);
  } catch (const std::system_error& error) {
    if (!is_missing(error)) {
      throw;
    }
    files.create(file_);
    files.append(file_, lines);
  }
  if (!std::exchange(has_tidied_, true)) {
    remove_old_files(files);
  }
}

void ChoiceLog::remove_old_files(FileSystem& files) const {
  for (const FileInfo& file : files.list(file_.parent_path())) {
    if (file.path.extension() == ".jsonl" && Clock::now() - file.written > kLifetime) {
      files.remove(file.path);
    }
  }
}

}  // namespace simmer::cache
