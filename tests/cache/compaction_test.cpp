#include "cache/upkeep/compaction.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <ctime>
#include <functional>

#include "cache/format/line.h"
#include "cache/io/file_names.h"
#include "fixture.h"

namespace simmer::cache {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

/// Lets something happen before its nth call.
struct InterruptedFileSystem : FileSystem {
  InterruptedFileSystem(int calls_before, std::function<void()> interruption)
      : calls_left(calls_before), interrupt(std::move(interruption)) {}

  std::vector<FileInfo> list(const fs::path& location) override {
    count();
    return FileSystem::list(location);
  }
  void read(const fs::path& file, std::uint64_t offset, const ChunkHandler& on_chunk) override {
    count();
    FileSystem::read(file, offset, on_chunk);
  }
  void append(const fs::path& file, std::string_view bytes) override {
    count();
    FileSystem::append(file, bytes);
  }
  void rename(const fs::path& file, const fs::path& to) override {
    count();
    FileSystem::rename(file, to);
  }
  void remove(const fs::path& file) override {
    count();
    FileSystem::remove(file);
  }

  void count() {
    if (calls_left-- == 0) {
      interrupt();
    }
  }
  bool was_interrupted() const { return calls_left < 0; }

  int calls_left;
  std::function<void()> interrupt;
};

class CompactionTest : public CacheTest {
 protected:
  void store_each(const std::vector<Record>& records) {
    for (const Record& record : records) {
      open().append(record);
    }
  }

  /// Runs `body` on a fresh cache of "a" and "b", once with the interruption before each call.
  void at_every_call(const std::function<void()>& interruption,
                     const std::function<void(const std::shared_ptr<FileSystem>&)>& body,
                     const std::vector<std::string>& expected) {
    for (int call = 0;; ++call) {
      fs::remove_all(folder_);
      running_job_.append(sample_record("a"));
      open().append(sample_record("b"));
      const auto interrupted = std::make_shared<InterruptedFileSystem>(call, interruption);
      body(interrupted);
      if (!interrupted->was_interrupted()) {
        EXPECT_GT(call, 2);
        break;
      }
      ASSERT_EQ(stored_cases(), expected) << "at call " << call;
    }
    EXPECT_THAT(trouble_, IsEmpty());
  }

  fs::path add_kernel(char digit, std::size_t bytes, int hours_old) {
    const fs::path file = kernel_folder(folder_) / std::string(40, digit);
    disk_.create(file);
    fs::resize_file(file, bytes);
    age(file, hours_old);
    return file;
  }

  static void age(const fs::path& file, int hours) {
    const timespec then{std::time(nullptr) - (hours * 3600L), 0};
    ASSERT_EQ(::utimensat(AT_FDCWD, file.c_str(), std::array{then, then}.data(), 0), 0);
  }

  FileSystem disk_;
  Store running_job_{{}, {}};

  void SetUp() override {
    CacheTest::SetUp();
    running_job_ = open();
  }
};

TEST_F(CompactionTest, LeavesOneFileThatSaysTheSame) {
  store_each({sample_record("a", 1), sample_record("a", 2), rejecting_record("b", 1),
              sample_record("b", 2), untuned_record("a"), untuned_record("c")});
  const std::vector<Record> before = open().load_with_untuned();
  write_file(kWritersFile, "junk\n{\"format\":2,\"later\":1}\n");
  const Compaction done = compact(disk_, folder_, {});

  const std::vector<FileInfo> files = disk_.list(folder_);
  ASSERT_THAT(files, SizeIs(1));
  EXPECT_EQ(open().load_with_untuned(), before);
  EXPECT_THAT(contents_of(files[0].path), HasSubstr("{\"format\":2,\"later\":1}\n"));
  EXPECT_EQ(done.bytes_after, files[0].bytes);
  EXPECT_EQ(std::tuple(done.kept, done.superseded, done.damaged), std::tuple(5, 2, 1));
}

TEST_F(CompactionTest, TouchesNoFileThatItDidNotName) {
  const std::string line = encode_line(sample_record("a"));
  for (const char* name : {"2024-01.jsonl", "bundle.jsonl", "notes.draft"}) {
    write_file(name, line);
    age(folder_ / name, 100);
  }
  disk_.create(kernel_folder(folder_) / "mine.txt");
  disk_.append(kernel_folder(folder_) / "mine.txt", "text");
  EXPECT_THAT(compact(disk_, folder_, {.most_bytes = 0}).left, SizeIs(2));
  EXPECT_THAT(disk_.list(folder_), SizeIs(3));
  EXPECT_THAT(disk_.list(kernel_folder(folder_)), SizeIs(1));
}

TEST_F(CompactionTest, ADryRunChangesNothing) {
  write_file(kWritersFile, encode_line(sample_record("a")));
  const fs::path kernel = add_kernel('0', 100, 0);
  const Compaction done = compact(disk_, folder_, {.most_bytes = 0, .is_dry_run = true});
  EXPECT_EQ(std::tuple(done.evicted, done.evicted_kernels), std::tuple(1, 1));
  EXPECT_TRUE(fs::exists(folder_ / kWritersFile) && fs::exists(kernel));
}

TEST_F(CompactionTest, LosesNothingThatIsWrittenMeanwhile) {
  at_every_call([&] { running_job_.append(sample_record("c")); },
                [&](const auto& disk) { compact(*disk, folder_, {}); }, {"a", "b", "c"});
}

TEST_F(CompactionTest, LosesNothingToAnotherCompaction) {
  at_every_call([&] { compact(disk_, folder_, {}); },
                [&](const auto& disk) { compact(*disk, folder_, {}); }, {"a", "b"});
}

TEST_F(CompactionTest, LosesNothingWhenItFails) {
  const auto try_to_compact = [&](const auto& disk) {
    try {
      compact(*disk, folder_, {});
    } catch (const std::system_error& error) {
      EXPECT_EQ(error.code().value(), ENOSPC);
    }
  };
  at_every_call([] { throw std::system_error(ENOSPC, std::generic_category()); }, try_to_compact,
                {"a", "b"});
}

TEST_F(CompactionTest, HidesNothingFromAReader) {
  at_every_call(
      [&] { compact(disk_, folder_, {}); },
      [&](const auto& disk) { EXPECT_THAT(open({.writable = folder_}, disk).load(), SizeIs(2)); },
      {"a", "b"});
}

TEST_F(CompactionTest, AWriterRepeatsARecordWhoseFileWasTaken) {
  at_every_call(
      [&] { compact(disk_, folder_, {}); },
      [&](const auto& disk) { open({.writable = folder_}, disk).append(sample_record("c")); },
      {"a", "b", "c"});
}

TEST_F(CompactionTest, UntunedCasesGoFirstAndRejectionsLast) {
  store_each({untuned_record("a", 9), sample_record("b", 2), sample_record("c", 3),
              rejecting_record("d", 1)});
  for (const auto& expected :
       std::vector<std::vector<std::string>>{{"b", "c", "d"}, {"c", "d"}, {"d"}}) {
    EXPECT_EQ(compact(disk_, folder_, {.most_bytes = bytes_in_use(disk_, folder_) - 1}).evicted, 1);
    EXPECT_EQ(stored_cases(), expected);
  }
}

TEST_F(CompactionTest, KernelsGoBeforeRecordsAndTheLongestUnusedFirst) {
  store_each({sample_record("a")});
  const fs::path recent = add_kernel('0', 4000, 1);
  const fs::path unused = add_kernel('1', 4000, 2);
  compact(disk_, folder_, {.most_bytes = 8000});
  EXPECT_TRUE(fs::exists(recent));
  EXPECT_FALSE(fs::exists(unused));
  EXPECT_THAT(stored_cases(), ElementsAre("a"));
}

TEST_F(CompactionTest, TheLimitHoldsByItself) {
  constexpr std::uint64_t kLimit = 32 << 10;
  Store store = open({.writable = folder_, .limit_bytes = kLimit});
  add_kernel('0', 10 * kLimit, 0);
  for (int i = 0; i < 300; ++i) {
    store.append(sample_record(std::to_string(i), i));
    ASSERT_LE(bytes_in_use(disk_, folder_), kLimit + (kLimit / 32));
  }
  EXPECT_THAT(stored_cases(), testing::AllOf(Contains("299"), SizeIs(testing::Gt(40))));
  EXPECT_THAT(trouble_, ElementsAre(HasSubstr("limit of 32.0 KiB")));
}

TEST_F(CompactionTest, TheFilesOfPastJobsAreJoinedButNotThoseOfRunningRanks) {
  for (int rank = 0; rank < 300; ++rank) {
    write_file(new_record_file({}), encode_line(sample_record(std::to_string(rank))));
  }
  open().append(sample_record("a"));
  EXPECT_THAT(disk_.list(folder_), SizeIs(301));

  disk_.create(folder_ / "compacting");  // a killed job's
  disk_.create(new_temporary_file(folder_));
  for (const FileInfo& file : disk_.list(folder_)) {
    age(file.path, 2);
  }
  open().append(sample_record("b"));
  EXPECT_THAT(disk_.list(folder_), SizeIs(1));
  EXPECT_THAT(stored_cases(), SizeIs(302));
}

}  // namespace
}  // namespace simmer::cache
