#include "model/ridge.h"

#include <Eigen/Cholesky>
#include <algorithm>

#include "model/number_text.h"

namespace simmer::model {

Ridge Ridge::fit(std::span<const Sample> samples, double penalty) {
  const auto width = std::ssize(samples.front().features);
  Eigen::MatrixXd features(std::ssize(samples), width);
  Eigen::VectorXd values(std::ssize(samples));
  for (Eigen::Index i = 0; i < values.size(); ++i) {
    features.row(i) = Eigen::RowVectorXf::Map(samples[i].features.data(), width).cast<double>();
    values[i] = samples[i].value;
  }
  const Eigen::RowVectorXd centre = features.colwise().mean();
  const Eigen::MatrixXd centred = features.rowwise() - centre;
  Eigen::MatrixXd scatter = centred.transpose() * centred;
  scatter.diagonal().array() += penalty;
  const Eigen::VectorXd slopes = scatter.ldlt().solve(centred.transpose() * values);

  Ridge line;
  line.offset_ = rounded(values.mean() - centre.dot(slopes), 1e4);
  for (Eigen::Index i = 0; i < width; ++i) {
    line.terms_.push_back({rounded(features.col(i).minCoeff(), 1e3),
                           rounded(features.col(i).maxCoeff(), 1e3), rounded(slopes[i], 1e4)});
  }
  return line;
}

double Ridge::predict(std::span<const float> features) const {
  float sum = offset_;
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    const auto& [least, most, slope] = terms_[i];
    sum += slope * std::min(std::max(features[i], least), most);
  }
  return sum;
}

std::string Ridge::text() const {
  std::string text;
  write(text, offset_);
  for (const auto& [least, most, slope] : terms_) {
    for (const float number : {least, most, slope}) {
      write(text, number);
    }
  }
  text.back() = '\n';
  return text;
}

Ridge Ridge::parse(std::string_view text, std::size_t feature_count) {
  Ridge line;
  read(text, line.offset_);
  while (!text.empty()) {
    auto& [least, most, slope] = line.terms_.emplace_back();
    for (float* number : {&least, &most, &slope}) {
      read(text, *number);
    }
  }
  if (line.terms_.size() != feature_count) {
    throw std::invalid_argument("a line has another number of features");
  }
  return line;
}

}  // namespace simmer::model
