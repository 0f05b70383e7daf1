#include "runtime/options.h"

#include <gmock/gmock.h>

#include <map>

namespace simmer::runtime {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Options options_of(const std::map<std::string, const char*>& variables, bool has_gpu = true) {
  const auto environment = [&](const char* name) {
    return variables.contains(name) ? variables.at(name) : nullptr;
  };
  return read_options(environment, Registry::built_in(), has_gpu);
}

TEST(Options, TheCpuIsServedByDefaultOnlyWithoutAGpu) {
  EXPECT_FALSE(options_of({}, true).serve_cpu);
  EXPECT_TRUE(options_of({}, false).serve_cpu);
}

TEST(Options, EachVariableIsReadWhateverItsCaseAndSpacing) {
  const Options options = options_of({{"SIMMER_MODE", " Frozen"},
                                      {"SIMMER_NUMERICS", "exact"},
                                      {"SIMMER_PREDICT", "0"},
                                      {"SIMMER_BUDGET", "2.5"},
                                      {"SIMMER_DEVICES", "cuda, cpu"},
                                      {"SIMMER_FORCE", "mm=stock, bmm=padded"},
                                      {"SIMMER_LOG", "debug"},
                                      {"SIMMER_STATS", "/tmp/My Stats.json"}});
  EXPECT_THAT(options.complaints, ElementsAre());
  EXPECT_EQ(options.tuner.mode, tuner::Mode::kFrozen);
  EXPECT_TRUE(options.tuner.exact);
  EXPECT_FALSE(options.tuner.predict);
  EXPECT_EQ(options.tuner.budget_percent, 2.5);
  EXPECT_TRUE(options.serve_cpu && options.serve_cuda);
  EXPECT_THAT(options.tuner.forced,
              ElementsAre(testing::Pair("bmm", "padded"), testing::Pair("mm", "stock")));
  EXPECT_EQ(options.log_level, log::Level::kDebug);
  EXPECT_EQ(options.stats_path, "/tmp/My Stats.json");
}

TEST(Options, ModelsAreFusedOnlyOnRequest) {
  EXPECT_FALSE(options_of({}).fuse_models);
  EXPECT_FALSE(options_of({{"SIMMER_FUSE", "ture"}}).fuse_models);
  EXPECT_TRUE(options_of({{"SIMMER_FUSE", "On"}}).fuse_models);
}

TEST(Options, TakesOtherUsualSpellings) {
  const Options options = options_of({{"SIMMER_MODE", "No"},
                                      {"SIMMER_NUMERICS", "'exact'"},
                                      {"SIMMER_BUDGET", "10 %"},
                                      {"SIMMER_DEVICES", "GPU cpu"},
                                      {"SIMMER_FORCE", "mm = stock bmm=stock;addmm=stock"},
                                      {"SIMMER_LOG", "0"}});
  EXPECT_THAT(options.complaints, ElementsAre());
  EXPECT_EQ(options.tuner.mode, tuner::Mode::kOff);
  EXPECT_TRUE(options.tuner.exact);
  EXPECT_EQ(options.tuner.budget_percent, 10);
  EXPECT_TRUE(options.serve_cpu && options.serve_cuda);
  EXPECT_EQ(options.tuner.forced.size(), 3);
  EXPECT_THAT(options.unknown_forced_names(), ElementsAre());
  EXPECT_EQ(options.log_level, log::Level::kQuiet);
  EXPECT_THAT(options_of({{"SIMMER_LOG", "WARNING"}}).complaints, ElementsAre());
}

TEST(Options, AMistypedRestrictionStillRestricts) {
  const Options options = options_of({{"SIMMER_NUMERICS", "exakt"}, {"SIMMER_PREDICT", "fasle"}});
  EXPECT_THAT(options.complaints, ElementsAre(HasSubstr("SIMMER_NUMERICS=exact applies"),
                                              HasSubstr("SIMMER_PREDICT=0 applies")));
  EXPECT_TRUE(options.tuner.exact);
  EXPECT_FALSE(options.tuner.predict);
}

TEST(Options, ABadValueIsNamedWithTheValidOnes) {
  const Options options = options_of({{"SIMMER_MODE", "fast"}});
  EXPECT_THAT(options.complaints,
              ElementsAre(AllOf(HasSubstr("SIMMER_MODE=fast"), HasSubstr("tune, frozen, off"))));
  EXPECT_EQ(options.tuner.mode, tuner::Mode::kOff);
  for (const char* budget : {"-1", "101", "nan", "5x", "lots", "1e999", "1 0", "%"}) {
    const Options bad = options_of({{"SIMMER_BUDGET", budget}});
    EXPECT_THAT(bad.complaints, ElementsAre(HasSubstr("0 to 100"))) << budget;
    EXPECT_EQ(bad.tuner.budget_percent, 5);
  }
  EXPECT_THAT(options_of({{"SIMMER_DEVICES", "tpu"}}).complaints, ElementsAre(HasSubstr("cuda")));
}

TEST(Options, ABadForcedItemLeavesTheGoodOnes) {
  const Options options = options_of({{"SIMMER_FORCE", "mm,bmm=stock"}});
  EXPECT_THAT(options.complaints, ElementsAre(HasSubstr("op=implementation")));
  EXPECT_THAT(options.tuner.forced, ElementsAre(testing::Pair("bmm", "stock")));
}

TEST(Options, ForcedNamesAreCheckedAgainstWhatTheJobHasAddedByThen) {
  const Options options = options_of({{"SIMMER_FORCE", "mm=magic,bmm=stock,gemm=stock"}});
  EXPECT_THAT(options.complaints, ElementsAre());
  EXPECT_THAT(options.unknown_forced_names(),
              ElementsAre(AllOf(HasSubstr("gemm=stock"), HasSubstr("addmm")),
                          AllOf(HasSubstr("mm=magic"), HasSubstr("one of stock, "))));
}

TEST(Options, TheInnermostLauncherTellsTheRanks) {
  EXPECT_EQ(options_of({}).tuner.ranks, 1);
  EXPECT_EQ(options_of({{"WORLD_SIZE", "16"}, {"SLURM_STEP_NUM_TASKS", "2"}}).tuner.ranks, 16);
  for (const char* mpi : {"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    EXPECT_EQ(options_of({{mpi, "8"}, {"SLURM_STEP_NUM_TASKS", "1"}}).tuner.ranks, 8) << mpi;
  }
  const Options options = options_of({{"WORLD_SIZE", "0"}, {"OMPI_COMM_WORLD_SIZE", "4"}});
  EXPECT_EQ(options.tuner.ranks, 4);
  EXPECT_THAT(options.complaints, ElementsAre());
}

}  // namespace
}  // namespace simmer::runtime
