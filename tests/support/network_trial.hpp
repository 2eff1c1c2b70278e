// One micro-batch through a network, with its weights and gradients in plain vectors.
#pragma once

#include <cmath>
#include <memory>
#include <vector>

#include "core/random.hpp"
#include "device/array.hpp"
#include "support/fixture.hpp"
#include "tower/native/executor.hpp"

namespace throng::test {

/// Multiples of 1/16 from -1/4 to 1/4. They and their short sums are exact in 16-bit floats.
inline std::vector<float> sixteenths(int64_t count, const Random& random) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(random.below(i, 9) - 4) / 16;
  return values;
}

/// |found - expected| / |expected|
template <class T>
double relative_distance(const std::vector<float>& found, const std::vector<T>& expected) {
  double apart = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected[i];
    apart += (found.at(i) - wanted) * (found[i] - wanted);
    size += wanted * wanted;
  }
  return std::sqrt(apart / size);
}

/// Makes the normalised input pixel - 1, without any rounding.
inline Network with_exact_input(Network network) {
  network.mean.fill(1.0F / 255);
  network.deviation.fill(1.0F / 255);
  return network;
}

inline Method on_the_device(Method method, const Device& on = device()) {
  method.space = on.space;
  return method;
}

/// The weights start as the network says. Every value of the normalised input is exactly -1 or 1.
class NetworkTrial {
 public:
  NetworkTrial(const Network& network, const Method& method, int64_t images, const Device& on = device())
      : device_(on),
        tower_(
            make_executor(NativeSpec(with_exact_input(network)), on_the_device(method, on), on, {images, 2 * images})),
        output_(on, DType::kFloat32, images, network.dimensions()) {
    tower_->parameters.initialise(1);
    const Random random(1, "pixels");
    const int64_t row = network.framing.size.bytes();
    std::vector<uint8_t> pixels(images * row);
    for (int64_t i = 0; i < std::ssize(pixels); ++i) pixels[i] = random.below(i, 2 + i / row) == 0 ? 2 : 0;
    images_ = to_device(on, pixels, row);
  }

  /// An entry's values, in the device's order.
  std::vector<float> values(int entry) const { return to_vector<float>(tower_->parameters.value(entry)); }

  void set(int entry, const std::vector<float>& values) {
    copy(host_buffer(values), tower_->parameters.value(entry));
    tower_->parameters.refresh_narrowed();
  }

  std::vector<float> evaluate() {
    tower_->embed({{{kPixels, images_}}}, output_);
    return to_vector<float>(output_);
  }

  /// A training pass, which draws the same random masks on every call. The images are the second of two micro-batches.
  std::vector<float> forward() {
    tower_->forward(inputs_, 1, {{{kPixels, images_}}}, output_);
    return to_vector<float>(output_);
  }

  void backward(const std::vector<float>& output_gradient) {
    tower_->backward(1, to_device(device_, output_gradient, output_.columns), [](int /*entry*/) {});
  }

  /// What the passes have added up for a trained entry or a statistic: its gradient, or its batch statistic.
  std::vector<float> total(int entry) const { return to_vector<float>(tower_->parameters.total(entry)); }

 private:
  Device device_;
  std::unique_ptr<Tower> tower_;
  StepInputs inputs_{device_};
  Array output_;
  Array images_;
};

}  // namespace throng::test
