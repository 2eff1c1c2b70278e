#include "tower/native/fusion_probe.hpp"

#include <cmath>

#include "core/random.hpp"
#include "tower/native/builder.hpp"
#include "tower/native/executor.hpp"

namespace throng {
namespace {

/// A residual block without its convolutions and the norm after it, between a convolution that widens the image and one
/// that narrows it again.
Network probe_network(int64_t side, int64_t channels) {
  NetworkBuilder net({}, ImageSize::square(side), {}, {});
  const int x = net.convolution(NetworkBuilder::kImage, "widen", channels, {1});
  const int branch = net.batch_norm(net.prelu(net.batch_norm(x, "first"), "prelu"), "second");
  net.flatten(net.in_fp32(net.convolution(net.batch_norm(net.add(branch, x), "third"), "narrow", 1, {1})));
  return net.finish();
}

/// The network with random weights and images, run with our kernels or with LibTorch's operators.
class Probe {
 public:
  Probe(const Network& network, const Device& device, DType type, bool fused, int64_t images)
      : tower_(make_executor(NativeSpec(network),
                             {device.space, type, device.space == Space::kHost ? DType::kFloat32 : type, fused}, device,
                             {.batch = images})),
        inputs_(device),
        output_(device, DType::kFloat32, images, network.dimensions()) {
    tower_->parameters.initialise(1);
    const Random random(1, "fusion probe");
    std::vector<uint8_t> pixels(output_.size() * 3);
    for (int64_t i = 0; i < std::ssize(pixels); ++i) pixels[i] = static_cast<uint8_t>(random.bits(i));
    images_ = to_device(device, pixels, output_.columns * 3);
  }

  /// The loss is half the output's squared length, so the output is its own gradient.
  void run() {
    tower_->forward(inputs_, 0, {{{kPixels, images_}}}, output_);
    tower_->backward(0, output_, [](int /*entry*/) {});
  }

  std::array<Buffer, 3> results() const {
    return {output_, tower_->parameters.gradients, tower_->parameters.batch_statistics};
  }

 private:
  std::unique_ptr<Tower> tower_;
  StepInputs inputs_;
  Array output_;  ///< [images, side x side] fp32
  Array images_;  ///< [images, side x side x 3] uint8
};

double relative_distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double distance = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    distance = std::hypot(distance, actual[i] - expected[i]);
    length = std::hypot(length, expected[i]);
  }
  return distance / length;
}

}  // namespace

double fused_kernel_error(const Device& device, DType type) {
  const Network network = probe_network(19, 40);
  Probe fused(network, device, type, /*fused=*/true, 4);
  Probe stock(network, device, type, /*fused=*/false, 4);
  fused.run();
  stock.run();
  double worst = 0;
  for (size_t i = 0; i < fused.results().size(); ++i) {
    const double error = relative_distance(to_vector<float>(fused.results()[i]), to_vector<float>(stock.results()[i]));
    if (!std::isfinite(error)) return error;
    worst = std::max(worst, error);
  }
  return worst;
}

}  // namespace throng
