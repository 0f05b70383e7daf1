#include "cache/control/choice_log.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "cache/host.h"

namespace simmer::cache {
namespace {

using Clock = std::chrono::system_clock;

std::string file_name() {
  const char* const rank = std::getenv("RANK");
  return fmt::format("{:%Y%m%dT%H%M%SZ}-{}-{}{}.jsonl",
                     std::chrono::floor<std::chrono::seconds>(Clock::now()), host_name(), getpid(),
                     rank != nullptr ? fmt::format("-rank{}", std::strtol(rank, nullptr, 10)) : "");
}

std::string line_of(const Change& change) {
  const auto time = std::chrono::floor<std::chrono::milliseconds>(change.time);
  nlohmann::ordered_json line{{"time", fmt::format("{:%FT%TZ}", time)}};
  if (change.op.empty()) {
    line[change.topic] = change.reason;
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
