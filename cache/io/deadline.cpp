#include "cache/io/deadline.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;

class NoAnswer final : public std::error_category {
 public:
  /// The code is the number of milliseconds waited.
  static std::system_error after(std::chrono::milliseconds deadline) {
    static const auto* const category = new NoAnswer;  // calls go on during exit
    return {static_cast<int>(deadline.count()), *category};
  }

  const char* name() const noexcept override { return "deadline"; }
  std::string message(int waited) const override {
    return fmt::format("the file system gave no answer in {} ms", waited);
  }
  std::error_condition default_error_condition(int /*waited*/) const noexcept override {
    return std::errc::timed_out;
  }
};

/// One call, as its thread and its caller share it. Either may outlive the other.
class PendingCall {
 public:
  /// On its thread. Lends the chunk to the caller, and returns false if that has left.
  bool offer(std::string_view chunk) {
    std::unique_lock lock(mutex_);
    chunk_ = chunk;
    is_lent_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return !is_lent_ || is_abandoned_; });
    return !is_abandoned_;
  }

  void finish(std::exception_ptr failure) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::move(failure);
    is_done_ = true;
    changed_.notify_all();
  }

  /// On the caller's. Gives back any chunk, and returns the next, or nothing at the end.
  std::optional<std::string_view> await(std::chrono::milliseconds deadline) {
    // In slices, so that a process that was suspended does not wake up to a timeout.
    constexpr int kSlices = 10;
    std::unique_lock lock(mutex_);
    is_lent_ = chunk_.has_value();
    changed_.notify_all();
    for (int slice = 0; slice < kSlices; ++slice) {
      if (changed_.wait_for(lock, deadline / kSlices, [&] { return chunk_ || is_done_; })) {
        if (!chunk_ && failure_) {
          std::rethrow_exception(failure_);
        }
        return std::exchange(chunk_, std::nullopt);
      }
    }
    throw NoAnswer::after(deadline);
  }

  void abandon() {
    const std::scoped_lock lock(mutex_);
    is_abandoned_ = true;
    changed_.notify_all();
  }

  bool is_done() const { return is_done_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string_view> chunk_;  // until the caller has seen it
  bool is_lent_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> is_done_ = false;
  bool is_abandoned_ = false;
};

class DeadlineFileSystem final : public FileSystem {
 public:
  DeadlineFileSystem(std::shared_ptr<FileSystem> inner, std::chrono::milliseconds deadline)
      : inner_(std::move(inner)), deadline_(deadline) {}

  std::vector<FileInfo> list(const fs::path& location) override {
    const auto files = std::make_shared<std::vector<FileInfo>>();
    run(location, [=](FileSystem& inner, PendingCall&) { *files = inner.list(location); });
    return std::move(*files);
  }

  void read(const fs::path& file, std::uint64_t offset, const ChunkHandler& on_chunk) override {
    const auto pass_on = [=](FileSystem& inner, PendingCall& call) {
      inner.read(file, offset, [&](std::string_view chunk) { return call.offer(chunk); });
    };
    run(file, pass_on, on_chunk);
  }

  void create(const fs::path& file) override {
    run(file, [=](FileSystem& inner, PendingCall&) { inner.create(file); });
  }

  void append(const fs::path& file, std::string_view bytes) override {
    run(file, [file, copy = std::string(bytes)](FileSystem& inner, PendingCall&) {
      inner.append(file, copy);
    });
  }

  void sync(const fs::path& file) override {
    run(file, [=](FileSystem& inner, PendingCall&) { inner.sync(file); });
  }

  void rename(const fs::path& file, const fs::path& to) override {
    run(file, [=](FileSystem& inner, PendingCall&) { inner.rename(file, to); });
  }

  void remove(const fs::path& file) override {
    run(file, [=](FileSystem& inner, PendingCall&) { inner.remove(file); });
  }

  bool is_private(const fs::path& folder, bool may_create) override {
    const auto answer = std::make_shared<bool>();
    run(folder,
        [=](FileSystem& inner, PendingCall&) { *answer = inner.is_private(folder, may_create); });
    return *answer;
  }

 private:
  /// It must own all that it uses.
  using Work = std::function<void(FileSystem&, PendingCall&)>;

  struct Hang {
    fs::path path;
    std::shared_ptr<PendingCall> call;
  };

  bool is_still_hung(const fs::path& path) {
    const std::scoped_lock lock(hangs_mutex_);
    std::erase_if(hangs_, [](const Hang& hang) { return hang.call->is_done(); });
    const auto folder = [](const Hang& hang) { return hang.path.parent_path(); };
    return std::ranges::count(hangs_, path, &Hang::path) > 0 ||
           std::ranges::count(hangs_, path.parent_path(), folder) > 1;
  }

  void run(const fs::path& path, Work work, const ChunkHandler& on_chunk = {}) {
    if (is_still_hung(path)) {
      throw NoAnswer::after(deadline_);
    }
    const auto call = std::make_shared<PendingCall>();
    std::thread([call, inner = inner_, work = std::move(work)] {
      try {
        work(*inner, *call);
        call->finish(nullptr);
      } catch (...) {
        call->finish(std::current_exception());
      }
    }).detach();
    try {
      for (auto chunk = call->await(deadline_); chunk && on_chunk(*chunk);) {
        chunk = call->await(deadline_);
      }
      call->abandon();
    } catch (...) {
      call->abandon();
      const std::scoped_lock lock(hangs_mutex_);
      hangs_.push_back({path, call});
      throw;
    }
  }

  std::shared_ptr<FileSystem> inner_;
  std::chrono::milliseconds deadline_;
  std::mutex hangs_mutex_;
  std::vector<Hang> hangs_;
};

}  // namespace

std::shared_ptr<FileSystem> with_deadline(std::shared_ptr<FileSystem> inner,
                                          std::chrono::milliseconds deadline) {
  return std::make_shared<DeadlineFileSystem>(std::move(inner), deadline);
}

}  // namespace simmer::cache
