// BatchNorm's kernels against plain formulas in double precision.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "core/random.hpp"
#include "kernels/network/batch_norm.hpp"
#include "support/device_vector.hpp"

namespace throng::test {
namespace {

using Doubles = std::vector<double>;

constexpr double kEps = 1e-5;
constexpr double kShare = 0.25;
constexpr float kOld = 3;  ///< what the arrays hold to which the kernels add

enum class Activation { kNone, kRelu, kPRelu };

struct Case {
  int64_t rows;
  int64_t channels;
  Activation activation = Activation::kNone;
  bool adds = true;     ///< a residual to the output, and an addend to the gradient
  bool affine = true;   ///< has a scale and a bias
  int misaligned = -1;  ///< which of the matrices, in the order of their making, starts one element late
  double mean = 1;      ///< of x, whose deviation is about 1
};

/// The spaces whose kernels can run here. A CPU also runs a GPU's, on its own memory.
std::vector<Space> shapes() {
  if (kernel_space() == Space::kCuda) return {Space::kCuda};
  return {Space::kHost, Space::kCuda};
}

/// Each is within `relative` of its expected value, and `absolute` beyond that.
void expect_near(const char* what, const Doubles& found, const Doubles& expected, double relative, double absolute) {
  ASSERT_EQ(found.size(), expected.size()) << what;
  for (size_t i = 0; i < found.size(); ++i) {
    if (std::abs(found[i] - expected[i]) <= relative * std::abs(expected[i]) + absolute) continue;
    FAIL() << what << "[" << i << "] is " << found[i] << ", not " << expected[i];
  }
}

template <class T>
Doubles doubles(const Buffer& buffer) {
  Doubles values;
  for (const T value : read_back<T>(buffer)) {
    if constexpr (std::is_same_v<T, double>) {
      values.push_back(value);
    } else {
      values.push_back(widen(value));
    }
  }
  return values;
}

/// One norm's arrays on the device, and the formulas for what the kernels should make of them.
template <class T>
class Trial {
 public:
  /// Half a unit in the last place, which a correctly rounded result keeps to.
  static constexpr double kRounding = std::is_same_v<T, BFloat16> ? 0x1p-8 : std::is_same_v<T, Float16> ? 0x1p-11 : 0;

  Trial(const Case& sizes, Space space, int seed = 1)
      : case_(sizes), random_(seed, "norm"), space_(space), channels_(sizes.channels) {
    norm = {.x = matrix(sizes.mean),
            .moments = filled<float>(2, channels_, NAN),
            .scale = sizes.affine ? parameter(-1.5F, 1.5F) : Buffer{},
            .bias = sizes.affine ? parameter(-0.5F, 0.5F) : Buffer{},
            .slopes = sizes.activation == Activation::kPRelu ? parameter(-0.5F, 0.5F) : Buffer{},
            .common_slope = sizes.activation == Activation::kNone ? 1.0F : 0.0F,
            .scratch = filled<float>(kernels::norm_scratch_size(channels_, space), 1, NAN)};
    sums = filled<double>(2, channels_, NAN);
    total = {filled(channels_, 1, kOld), filled(channels_, 1, kOld)};
    const auto gradient_of = [&](const Buffer& parameter) {
      return parameter.size() > 0 ? filled(channels_, 1, kOld) : Buffer{};
    };
    into = {gradient_of(norm.scale), gradient_of(norm.bias), gradient_of(norm.slopes)};
  }

  /// No kernel may have written just before or after a matrix.
  ~Trial() {
    for (const Guarded& guarded : matrices_) {
      const Doubles all = doubles<T>(guarded.memory);
      EXPECT_EQ(std::count(all.begin(), all.begin() + guarded.first, kGuard), guarded.first);
      EXPECT_EQ(std::count(all.end() - kMargin, all.end(), kGuard), kMargin);
    }
  }

  Buffer matrix(double mean = 0) {
    const int64_t first = kMargin + (std::ssize(matrices_) == case_.misaligned ? 1 : 0);
    const int64_t size = case_.rows * channels_;
    const Random random = random_.fork(std::ssize(matrices_));
    std::vector<T> values(first + size + kMargin, narrow<T>(kGuard));
    for (int64_t i = 0; i < size; ++i)
      values[first + i] = narrow<T>(static_cast<float>(mean) + random.uniform(i, -2, 2));
    matrices_.push_back({DeviceVector<T>(values), first});
    Buffer matrix = matrices_.back().memory.slice({first, first + size}).reshaped(case_.rows, channels_);
    matrix.space = space_;
    return matrix;
  }
  Buffer matrix_to_add() { return case_.adds ? matrix() : Buffer{}; }

  Buffer parameter(float low, float high) {
    std::vector<float> values(channels_);
    const Random random = random_.fork(100 + std::ssize(floats_));
    for (int64_t c = 0; c < channels_; ++c) values[c] = random.uniform(c, low, high);
    return floats_.emplace_back(values);
  }

  void forward(const kernels::NormOutput& output) const {
    kernels::sum_moments(norm, sums);
    kernels::normalise_by_batch(norm, {sums, case_.rows, total, kShare}, kEps, output);
  }

  /// The mean and the biased variance of each channel.
  std::pair<Doubles, Doubles> statistics_of(const Buffer& matrix) const {
    const Doubles x = doubles<T>(matrix);
    Doubles means(channels_);
    Doubles variances(channels_);
    for (size_t i = 0; i < x.size(); ++i) means[i % channels_] += x[i] / case_.rows;
    for (size_t i = 0; i < x.size(); ++i) {
      const double distance = x[i] - means[i % channels_];
      variances[i % channels_] += distance * distance / case_.rows;
    }
    return {means, variances};
  }

  /// The sums must give the variance precisely, which is more than being precise themselves.
  void expect_sums_of(const Buffer& matrix) const {
    const Doubles found = doubles<double>(sums);
    Doubles means(channels_);
    Doubles variances(channels_);
    for (int64_t c = 0; c < channels_; ++c) {
      means[c] = found[c] / case_.rows;
      variances[c] = found[channels_ + c] / case_.rows - means[c] * means[c];
    }
    const auto expected = statistics_of(matrix);
    expect_near("means", means, expected.first, 0, 2e-6);
    expect_near("variances", variances, expected.second, 5e-6, 1e-9);
  }

  void expect_moments(const Doubles& means, const Doubles& variances) const {
    Doubles expected = means;
    for (const double variance : variances) expected.push_back(1 / std::sqrt(variance + kEps));
    expect_near("moments", doubles<float>(norm.moments), expected, 3e-6, 1e-6);
  }

  /// From here on the formulas take the moments that the kernels saved, which expect_moments() checks.
  void expect_output(const kernels::NormOutput& output) const {
    const Formulas formulas(norm);
    Doubles expected = or_all(output.residual, 0, formulas.x.size());
    for (size_t i = 0; i < expected.size(); ++i) expected[i] += formulas.z(i) * formulas.derivative(i);
    for (double& value : expected) value = output.rectifies ? std::max(0.0, value) : value;
    expect_near("output", doubles<T>(output.out), expected, kRounding, 2e-6);
  }

  /// The sums over the rows of dz, of dz x the normalised x, and of the slope's gradient.
  Doubles gradient_sums(const Doubles& dy) const {
    const Formulas formulas(norm);
    Doubles found(3 * channels_);
    for (size_t i = 0; i < dy.size(); ++i) {
      const double dz = dy[i] * formulas.derivative(i);
      found[i % channels_] += dz;
      found[channels_ + i % channels_] += dz * formulas.normalised(i);
      found[2 * channels_ + i % channels_] += dy[i] * std::min(formulas.z(i), 0.0);
    }
    return found;
  }

  void expect_gradient_sums(const Buffer& found, const Doubles& dy) const {
    const Doubles expected = gradient_sums(dy);
    const double error = 2e-6 * std::sqrt(case_.rows);
    expect_near("gradient sums", doubles<double>(found), {expected.begin(), expected.end() - channels_}, 2e-6, error);
    auto part = expected.begin();
    for (const Buffer& gradient : {into.bias, into.scale, into.slopes}) {
      Doubles added(part, part + gradient.size());
      for (double& value : added) value += kOld;
      if (!added.empty()) expect_near("a parameter's gradient", doubles<float>(gradient), added, 2e-6, error);
      part += channels_;
    }
  }

  Doubles input_gradient(const Doubles& dy, const Buffer& addend) const {
    const Formulas formulas(norm);
    const Doubles totals = gradient_sums(dy);
    Doubles dx = or_all(addend, 0, dy.size());
    for (size_t i = 0; i < dy.size(); ++i) {
      const size_t c = i % channels_;
      const double common = (totals[c] + formulas.normalised(i) * totals[channels_ + c]) / case_.rows;
      dx[i] += (dy[i] * formulas.derivative(i) - common) * formulas.scale[c] * formulas.moments[channels_ + c];
    }
    return dx;
  }

  kernels::Norm norm;
  Buffer sums;
  kernels::Statistics total;
  kernels::NormGradients into;

 private:
  static constexpr int64_t kMargin = 64;
  static constexpr float kGuard = 4096;

  struct Guarded {
    DeviceVector<T> memory;
    int64_t first;
  };

  static Doubles or_all(const Buffer& buffer, double value, size_t count) {
    if (buffer.size() == 0) return Doubles(count, value);
    return buffer.type == DType::kFloat32 ? doubles<float>(buffer) : doubles<T>(buffer);
  }

  struct Formulas {
    explicit Formulas(const kernels::Norm& norm)
        : channels(norm.x.columns),
          x(doubles<T>(norm.x)),
          moments(doubles<float>(norm.moments)),
          scale(or_all(norm.scale, 1, channels)),
          bias(or_all(norm.bias, 0, channels)),
          slopes(or_all(norm.slopes, norm.common_slope, channels)) {}

    double normalised(size_t i) const { return (x[i] - moments[i % channels]) * moments[channels + i % channels]; }
    double z(size_t i) const { return normalised(i) * scale[i % channels] + bias[i % channels]; }
    double derivative(size_t i) const { return z(i) > 0 ? 1 : slopes[i % channels]; }

    size_t channels;
    Doubles x, moments, scale, bias, slopes;
  };

  template <class U>
  Buffer filled(int64_t rows, int64_t columns, U value) {
    const auto array = DeviceVector<U>::filled(rows, columns, value);
    if constexpr (std::is_same_v<U, float>) {
      return floats_.emplace_back(array);
    } else {
      return doubles_.emplace_back(array);
    }
  }

  Case case_;
  Random random_;
  Space space_;
  int64_t channels_;
  std::vector<Guarded> matrices_;
  std::vector<DeviceVector<float>> floats_;
  std::vector<DeviceVector<double>> doubles_;
};

template <class T>
void check_both_directions(const Case& sizes, Space space) {
  SCOPED_TRACE(testing::Message() << sizes.rows << " x " << sizes.channels << ", misaligned " << sizes.misaligned
                                  << (space == Space::kHost ? ", a CPU's shape" : ", a GPU's shape"));
  Trial<T> trial(sizes, space);
  const kernels::NormOutput output{.out = trial.matrix(), .residual = trial.matrix_to_add()};
  trial.forward(output);
  trial.expect_sums_of(trial.norm.x);
  auto [means, variances] = trial.statistics_of(trial.norm.x);
  trial.expect_moments(means, variances);
  trial.expect_output(output);
  for (double& mean : means) mean = kOld + kShare * mean;
  for (double& variance : variances) variance = kOld + kShare * variance * sizes.rows / (sizes.rows - 1);
  expect_near("total means", doubles<float>(trial.total.mean), means, 1e-6, 0);
  expect_near("total variances", doubles<float>(trial.total.variance), variances, 1e-6, 0);

  const Buffer gradient = trial.matrix();
  const kernels::NormInputGradient result{.out = trial.matrix(), .addend = trial.matrix_to_add()};
  const Doubles dy = doubles<T>(gradient);
  kernels::sum_norm_gradients(trial.norm, gradient, trial.sums, trial.into);
  trial.expect_gradient_sums(trial.sums, dy);
  kernels::norm_input_gradient(trial.norm, gradient, trial.sums, sizes.rows, result);
  expect_near("dx", doubles<T>(result.out), trial.input_gradient(dy, result.addend), Trial<T>::kRounding, 4e-6);
}

template <class T>
class NormKernels : public testing::Test {};

using FloatTypes = testing::Types<float, BFloat16, Float16>;
TYPED_TEST_SUITE(NormKernels, FloatTypes);

TYPED_TEST(NormKernels, FollowTheFormulasAtOddSizes) {
  const Case cases[]{{.rows = 7, .channels = 1},
                     {.rows = 5, .channels = 8, .activation = Activation::kPRelu},
                     {.rows = 131, .channels = 5, .activation = Activation::kRelu, .affine = false},
                     {.rows = 97, .channels = 70, .activation = Activation::kPRelu, .adds = false},
                     {.rows = 300, .channels = 24, .activation = Activation::kRelu, .adds = false},
                     {.rows = 33, .channels = 136, .affine = false},
                     {.rows = 1101, .channels = 16, .activation = Activation::kPRelu}};
  for (const Space space : shapes()) {
    for (const Case& sizes : cases) check_both_directions<TypeParam>(sizes, space);
  }
}

TYPED_TEST(NormKernels, TakeAnyOfTheirMatricesUnaligned) {
  for (int misaligned = 0; misaligned < 6; ++misaligned) {
    check_both_directions<TypeParam>({.rows = 37, .channels = 16, .misaligned = misaligned}, Space::kCuda);
  }
}

TYPED_TEST(NormKernels, EvaluateByRunningStatisticsAndRepeatAnOutput) {
  for (const Space space : shapes()) {
    Trial<TypeParam> trial({.rows = 45, .channels = 72, .activation = Activation::kPRelu}, space);
    const kernels::Statistics running{trial.parameter(-1, 1), trial.parameter(0.5F, 2)};
    const Doubles means = doubles<float>(running.mean);
    const kernels::NormOutput output{.out = trial.matrix(), .residual = trial.matrix()};
    kernels::normalise_by_running(trial.norm, running, kEps, output);
    trial.expect_moments(means, doubles<float>(running.variance));
    trial.expect_output(output);
    const Buffer again = trial.matrix();
    kernels::normalise_again(trial.norm, {again, output.residual});
    EXPECT_EQ(doubles<TypeParam>(again), doubles<TypeParam>(output.out));
  }
}

TYPED_TEST(NormKernels, RectifyAfterTheSumAndMoveRunningStatistics) {
  for (const Space space : shapes()) {
    for (const Case& sizes : {Case{.rows = 45, .channels = 72}, Case{.rows = 13, .channels = 5, .adds = false}}) {
      Trial<TypeParam> trial(sizes, space);
      const kernels::NormOutput output{.out = trial.matrix(), .residual = trial.matrix_to_add(), .rectifies = true};
      kernels::sum_moments(trial.norm, trial.sums);
      kernels::normalise_by_batch(trial.norm, {trial.sums, sizes.rows, trial.total, kShare, 1 - kShare}, kEps, output);
      trial.expect_output(output);
      auto [means, variances] = trial.statistics_of(trial.norm.x);
      for (double& mean : means) mean = std::lerp(kOld, mean, kShare);
      for (double& variance : variances) variance = std::lerp(kOld, variance * sizes.rows / (sizes.rows - 1), kShare);
      expect_near("running means", doubles<float>(trial.total.mean), means, 1e-6, 0);
      expect_near("running variances", doubles<float>(trial.total.variance), variances, 1e-6, 0);
    }
  }
}

TYPED_TEST(NormKernels, WriteTheGradientInPlace) {
  for (const Space space : shapes()) {
    for (const bool over_addend : {false, true}) {
      Trial<TypeParam> trial({.rows = 70, .channels = 40, .activation = Activation::kPRelu}, space);
      trial.forward({trial.matrix()});
      const Buffer gradient = trial.matrix();
      const Buffer addend = trial.matrix();
      const Doubles expected = trial.input_gradient(doubles<TypeParam>(gradient), addend);
      const Buffer out = over_addend ? addend : gradient;
      kernels::sum_norm_gradients(trial.norm, gradient, trial.sums, trial.into);
      kernels::norm_input_gradient(trial.norm, gradient, trial.sums, 70, {out, addend});
      expect_near("dx", doubles<TypeParam>(out), expected, Trial<TypeParam>::kRounding, 4e-6);
    }
  }
}

/// Two norms in a row, each of which takes the other's sums. They share `sums` and the scratch, as in a network.
template <class T>
void check_two_in_a_row(const Case& first_case, const Case& second_case, Space space) {
  SCOPED_TRACE(testing::Message() << first_case.rows << " x " << first_case.channels);
  const int64_t rows = first_case.rows;
  Trial<T> first(first_case, space);
  Trial<T> second(second_case, space, /*seed=*/2);
  second.sums = first.sums;
  second.norm.scratch = first.norm.scratch;
  const kernels::NormOutput between{second.norm.x, first.matrix(first_case.mean), first.sums};
  first.forward(between);
  if (first_case.mean == 1) first.expect_output(between);
  second.expect_sums_of(second.norm.x);
  kernels::normalise_by_batch(second.norm, {second.sums, rows, second.total}, kEps, {second.matrix()});

  const Buffer gradient = second.matrix();
  const Buffer addend = second.matrix_to_add();
  const Doubles expected = second.input_gradient(doubles<T>(gradient), addend);
  kernels::sum_norm_gradients(second.norm, gradient, second.sums, second.into);
  kernels::norm_input_gradient(second.norm, gradient, second.sums, rows, {gradient, addend, first.norm, first.into});
  const Doubles dx = doubles<T>(gradient);
  expect_near("dx", dx, expected, Trial<T>::kRounding, 4e-6);
  first.expect_gradient_sums(first.sums, dx);
}

TYPED_TEST(NormKernels, TakeANeighboursSumsOnTheWay) {
  const Case plain{.rows = 75, .channels = 72};
  const Case activated{.rows = 75, .channels = 72, .activation = Activation::kPRelu, .adds = false};
  const Case odd{.rows = 75, .channels = 7};
  for (const Space space : shapes()) {
    check_two_in_a_row<TypeParam>(plain, plain, space);
    check_two_in_a_row<TypeParam>(plain, {.rows = 75, .channels = 72, .adds = false}, space);
    check_two_in_a_row<TypeParam>(activated, plain, space);
    check_two_in_a_row<TypeParam>(plain, activated, space);
    check_two_in_a_row<TypeParam>(odd, odd, space);
    check_two_in_a_row<TypeParam>({.rows = 75, .channels = 72, .misaligned = 0}, plain, space);
  }
}

// Only with more rows than an H100 has threads for does a thread go round its loop, and stop in the middle of a round.
TEST(NormKernels, GiveAThreadManyRows) {
  const Case tall{.rows = 528 * 32 * 4 + 1001, .channels = 4};
  check_both_directions<float>(tall, Space::kCuda);
  check_two_in_a_row<float>(tall, tall, Space::kCuda);
  check_both_directions<Float16>({.rows = 528 * 8 * 4 + 1001, .channels = 3}, Space::kCuda);
}

TEST(NormKernels, TakeMoreStripsOfChannelsThanAGpuHoldsBlocks) {
  for (const Space space : shapes()) check_both_directions<float>({.rows = 6, .channels = 528 * 32 + 4}, space);
}

TEST(NormKernels, KeepTheVarianceWhereTheMeanDwarfsIt) {
  const Case far{.rows = 2000, .channels = 8, .mean = 1000};
  for (const Space space : shapes()) {
    Trial<float> trial(far, space);
    kernels::sum_moments(trial.norm, trial.sums);
    trial.expect_sums_of(trial.norm.x);
    check_two_in_a_row<float>(far, far, space);
  }
}

TEST(NormKernels, PassANanOnToItsChannelAlone) {
  for (const Space space : shapes()) {
    Trial<BFloat16> trial({.rows = 40, .channels = 8, .activation = Activation::kRelu}, space);
    const BFloat16 nan = narrow<BFloat16>(NAN);
    copy_bytes(trial.norm.x.as<BFloat16>() + 11, &nan, sizeof nan);
    const Buffer out = trial.matrix();
    trial.forward({.out = out, .rectifies = true});
    const Doubles found = doubles<BFloat16>(out);
    for (size_t i = 0; i < found.size(); ++i) ASSERT_EQ(std::isnan(found[i]), i % 8 == 3) << i;
    EXPECT_TRUE(std::isnan(doubles<float>(trial.total.variance)[3]));
  }
}

TEST(NormKernels, RepeatTheirSumsBitForBit) {
  for (const Space space : shapes()) {
    Trial<float> trial({.rows = 3000, .channels = 16, .activation = Activation::kPRelu}, space);
    const Buffer out = trial.matrix();
    const auto both_sums = [&] {
      trial.forward({out});
      const Doubles of_moments = doubles<double>(trial.sums);
      kernels::sum_norm_gradients(trial.norm, out, trial.sums, trial.into);
      return std::pair(of_moments, doubles<double>(trial.sums));
    };
    const auto first = both_sums();
    for (int again = 0; again < 3; ++again) EXPECT_EQ(both_sums(), first);
  }
}

}  // namespace
}  // namespace throng::test
