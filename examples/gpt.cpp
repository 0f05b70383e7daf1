// A small GPT in plain LibTorch, trained on text files. gpt.py is the same program in Python.
//
//   gpt [--steps N] [--device cpu|cuda] [PATH...]
//
// A PATH is a text file or a folder of them; the default is this repository.

#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;

struct Size {
  int64_t vocabulary;
  int64_t context;
  int64_t width;
  int64_t heads;
  int64_t layers;
  int64_t batch;
  int64_t steps;
};

constexpr Size kGpuSize{50257, 1024, 768, 12, 6, 8, 150};
constexpr Size kCpuSize{1001, 64, 128, 4, 2, 8, 100};

struct Options {
  torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  int64_t steps = 0;  // 0 leaves it to the size.
  std::vector<fs::path> paths;
};

int64_t parse_steps(const std::string& text) {
  int64_t steps = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, steps).ptr != end || steps < 1) {
    throw std::invalid_argument("--steps takes a positive number, not '" + text + "'");
  }
  return steps;
}

torch::Device parse_device(const std::string& text) {
  if (text != "cpu" && text != "cuda") {
    throw std::invalid_argument("--device takes cpu or cuda, not '" + text + "'");
  }
  if (text == "cuda" && !torch::cuda::is_available()) {
    throw std::invalid_argument("--device cuda: no GPU is available");
  }
  return {text};
}

Options parse_options(const std::vector<std::string>& arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool has_value = i + 1 < arguments.size();
    if (arguments[i] == "--steps" && has_value) {
      options.steps = parse_steps(arguments[++i]);
    } else if (arguments[i] == "--device" && has_value) {
      options.device = parse_device(arguments[++i]);
    } else if (arguments[i].starts_with('-')) {
      throw std::invalid_argument("usage: gpt [--steps N] [--device cpu|cuda] [PATH...]");
    } else {
      options.paths.emplace_back(arguments[i]);
    }
  }
  if (options.paths.empty()) {
    options.paths.emplace_back(DEFAULT_TEXT_DIR);
  }
  return options;
}

// Adds the file `path`, or the prose and source under it outside hidden and build folders.
void find_text_files(const fs::path& path, std::set<fs::path>& files) {
  static const std::set<fs::path> extensions{".md", ".txt", ".h", ".cpp", ".cu", ".py"};
  if (!fs::is_directory(path)) {
    files.insert(path);
    return;
  }
  for (const auto& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name.starts_with("build") || entry.is_symlink()) {
      continue;
    }
    if (entry.is_directory() || extensions.contains(entry.path().extension())) {
      find_text_files(entry.path(), files);
    }
  }
}

// A word is a run of letters and digits, or any other single byte that is not a space.
std::vector<std::string> read_words(const std::vector<fs::path>& paths) {
  std::set<fs::path> files;
  for (const auto& path : paths) {
    find_text_files(path, files);
  }
  std::vector<std::string> words;
  for (const auto& file : files) {
    std::ifstream stream(file);
    if (!stream) {
      throw std::runtime_error("cannot read " + file.string());
    }
    bool in_word = false;
    for (char letter = 0; stream.get(letter);) {
      const auto byte = static_cast<unsigned char>(letter);
      const bool alphanumeric = std::isalnum(byte) != 0;
      if (in_word && alphanumeric) {
        words.back() += letter;
      } else if (std::isspace(byte) == 0) {
        words.emplace_back(1, letter);
      }
      in_word = alphanumeric;
    }
  }
  return words;
}

// A word's token is its rank by frequency. Words too rare for the vocabulary share the last one.
torch::Tensor tokenize(const std::vector<std::string>& words, int64_t vocabulary) {
  std::map<std::string, int64_t> counts;
  for (const auto& word : words) {
    ++counts[word];
  }
  std::vector<std::pair<int64_t, std::string>> ranking;
  ranking.reserve(counts.size());
  for (const auto& [word, count] : counts) {
    ranking.emplace_back(-count, word);
  }
  std::ranges::sort(ranking);

  std::map<std::string, int64_t> token_of;
  for (int64_t rank = 0; const auto& entry : ranking) {
    token_of[entry.second] = std::min(rank++, vocabulary - 1);
  }
  std::vector<int64_t> tokens;
  tokens.reserve(words.size());
  for (const auto& word : words) {
    tokens.push_back(token_of[word]);
  }
  return torch::tensor(tokens);
}

class Block : public nn::Module {
 public:
  explicit Block(const Size& size)
      : heads_(size.heads),
        attention_norm_(
            register_module("attention_norm", nn::LayerNorm(nn::LayerNormOptions({size.width})))),
        qkv_(register_module("qkv", nn::Linear(size.width, 3 * size.width))),
        projection_(register_module("projection", nn::Linear(size.width, size.width))),
        mlp_norm_(register_module("mlp_norm", nn::LayerNorm(nn::LayerNormOptions({size.width})))),
        up_(register_module("up", nn::Linear(size.width, 4 * size.width))),
        down_(register_module("down", nn::Linear(4 * size.width, size.width))) {}

  torch::Tensor forward(torch::Tensor x) {
    const auto qkv =
        qkv_(attention_norm_(x)).unflatten(-1, {3, heads_, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const auto attended = torch::scaled_dot_product_attention(
        qkv[0], qkv[1], qkv[2], /*attn_mask=*/{}, /*dropout_p=*/0.0, /*is_causal=*/true);
    x = x + projection_(attended.transpose(1, 2).flatten(2));
    return x + down_(torch::gelu(up_(mlp_norm_(x))));
  }

 private:
  int64_t heads_;
  nn::LayerNorm attention_norm_;
  nn::Linear qkv_;
  nn::Linear projection_;
  nn::LayerNorm mlp_norm_;
  nn::Linear up_;
  nn::Linear down_;
};

class Gpt : public nn::Module {
 public:
  explicit Gpt(const Size& size)
      : words_(register_parameter("words", 0.02 * torch::randn({size.vocabulary, size.width}))),
        positions_(
            register_parameter("positions", 0.02 * torch::randn({size.context, size.width}))),
        norm_(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({size.width})))) {
    for (int64_t layer = 0; layer < size.layers; ++layer) {
      blocks_.push_back(
          register_module("block" + std::to_string(layer), std::make_shared<Block>(size)));
    }
  }

  torch::Tensor forward(const torch::Tensor& tokens) {
    auto x = torch::embedding(words_, tokens) + positions_;
    for (const auto& block : blocks_) {
      x = block->forward(x);
    }
    return torch::linear(norm_(x), words_);
  }

 private:
  torch::Tensor words_;
  torch::Tensor positions_;
  nn::LayerNorm norm_;
  std::vector<std::shared_ptr<Block>> blocks_;
};

// What `with torch.autocast("cuda", torch.bfloat16)` is in Python. CPU tensors are unaffected.
class GpuAutocast {
 public:
  GpuAutocast() {
    at::autocast::set_autocast_dtype(at::kCUDA, at::kBFloat16);
    at::autocast::set_autocast_enabled(at::kCUDA, true);
  }
  ~GpuAutocast() {
    at::autocast::set_autocast_enabled(at::kCUDA, false);
    at::autocast::clear_cache();
  }
  GpuAutocast(const GpuAutocast&) = delete;
  GpuAutocast& operator=(const GpuAutocast&) = delete;
};

torch::Tensor next_word_loss(Gpt& model, const torch::Tensor& passages) {
  const GpuAutocast autocast;
  const auto logits = model.forward(passages.slice(1, 0, -1));
  return torch::cross_entropy_loss(logits.flatten(0, 1), passages.slice(1, 1).flatten());
}

// Times are those of the last quarter of the run, long after any warm-up.
void print_result(const torch::Device& device, const std::vector<double>& step_ms, double loss) {
  std::vector<double> last(step_ms.begin() + (std::ssize(step_ms) * 3 / 4), step_ms.end());
  std::ranges::sort(last);
  std::printf("result device=%s steps=%zu loss=%.4f median_ms=%.3f interquartile_ms=%.3f\n",
              device.str().c_str(), step_ms.size(), loss, last[last.size() / 2],
              last[last.size() * 3 / 4] - last[last.size() / 4]);
}

void train(const Options& options) {
  const Size size = options.device.is_cuda() ? kGpuSize : kCpuSize;
  const int64_t steps = options.steps > 0 ? options.steps : size.steps;
  const auto words = read_words(options.paths);
  if (std::ssize(words) <= size.context) {
    throw std::runtime_error("found " + std::to_string(words.size()) +
                             " words but need more than " + std::to_string(size.context) +
                             "; name text files or folders to train on");
  }
  const auto passages = tokenize(words, size.vocabulary).unfold(0, size.context + 1, 1);

  torch::manual_seed(0);
  Gpt model(size);
  model.to(options.device);
  torch::optim::AdamW optimizer(model.parameters(), torch::optim::AdamWOptions(3e-4));

  std::vector<double> step_ms;
  double last_loss = 0;
  for (int64_t step = 1; step <= steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    const auto batch = passages.index({torch::randint(passages.size(0), {size.batch})});
    const auto loss = next_word_loss(model, batch.to(options.device));
    optimizer.zero_grad();
    loss.backward();
    nn::utils::clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    last_loss = loss.item<double>();  // Waits for the GPU, so the clock sees the whole step.
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    step_ms.push_back(time.count());
    if (step == 1 || step % 25 == 0) {
      std::printf("step %4zu  loss %.4f  %.1f ms\n", step_ms.size(), last_loss, time.count());
    }
  }
  print_result(options.device, step_ms, last_loss);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(parse_options({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpt: %s\n", error.what());
    return 1;
  }
}
