// Only the implementations themselves know their fingerprints, so these need torch.

#include "tools/command/launch.h"

namespace simmer::command {
namespace {

const cli::Subcommand kVerify("cache verify", "Name each damaged or stale record", in_helper);
const cli::Subcommand kPrune("cache prune", "Compact the cache and drop stale records", in_helper);

}  // namespace
}  // namespace simmer::command
