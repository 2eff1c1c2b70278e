// Draws the cartoon faces of `throng synth` out of ellipses.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/random.hpp"
#include "data/synth/synth.hpp"

namespace throng {
namespace {

using Colour = std::array<float, 3>;

/// Draws uniform random numbers one after another from a counter-based stream.
class Draws {
 public:
  explicit Draws(Random random) : random_(random) {}
  float operator()(float low, float high) { return random_.uniform(next_++, low, high); }
  Colour colour(float low, float high) { return {(*this)(low, high), (*this)(low, high), (*this)(low, high)}; }

 private:
  Random random_;
  int64_t next_ = 0;
};

/// Lengths are in units of half the picture's side, and positions count from its centre.
struct Ellipse {
  float x;
  float y;
  float half_width;
  float half_height;
  float angle;
  Colour colour;
};

struct Pose {
  float x = 0;
  float y = 0;
  float scale = 1;
  float angle = 0;

  Ellipse operator()(const Ellipse& shape) const {
    return {x + scale * (shape.x * std::cos(angle) - shape.y * std::sin(angle)),
            y + scale * (shape.x * std::sin(angle) + shape.y * std::cos(angle)),
            scale * shape.half_width,
            scale * shape.half_height,
            shape.angle + angle,
            shape.colour};
  }
};

/// The shapes of a face. It is symmetric, so that flipping keeps its identity. Random numbers are drawn inside braces,
/// where C++ fixes the order of evaluation.
std::vector<Ellipse> face_of(Draws person, Draws& shot) {
  std::vector<Ellipse> shapes;
  const auto add_pair = [&](const Ellipse& right) {
    shapes.push_back(right);
    shapes.push_back({-right.x, right.y, right.half_width, right.half_height, -right.angle, right.colour});
  };
  const Colour hair = person.colour(0, 0.8F);
  const Colour skin = person.colour(0.45F, 0.85F);
  const float width = person(0.42F, 0.6F);
  shapes.push_back({0, person(-0.25F, -0.1F), width + person(0.05F, 0.16F), person(0.52F, 0.66F), 0, hair});
  add_pair({width, person(-0.05F, 0.15F), person(0.05F, 0.12F), person(0.1F, 0.18F), 0, skin});
  shapes.push_back({0, 0.08F, width, person(0.56F, 0.72F), 0, skin});

  const Ellipse eye{
      person(0.17F, 0.29F), person(-0.16F, -0.02F), person(0.09F, 0.15F), person(0.06F, 0.11F), 0, {1, 1, 1}};
  add_pair(eye);
  add_pair({eye.x, eye.y, 0.07F, eye.half_height, 0, person.colour(0, 0.7F)});
  add_pair(
      {eye.x, eye.y - person(0.13F, 0.22F), person(0.1F, 0.16F), person(0.025F, 0.06F), person(-0.5F, 0.5F), hair});
  add_pair({person(0.24F, 0.36F), person(0.16F, 0.3F), person(0.06F, 0.13F), person(0.06F, 0.13F), 0,
            person.colour(0.1F, 1)});
  shapes.push_back({0, person(0.1F, 0.2F), person(0.05F, 0.11F), person(0.08F, 0.16F), 0, person.colour(0.1F, 0.9F)});
  shapes.push_back({0, person(0.4F, 0.5F), person(0.12F, 0.26F), shot(0.04F, 0.1F), 0, person.colour(0, 0.9F)});
  return shapes;
}

class Canvas {
 public:
  Canvas(int size, Colour colour) : size_(size), pixels_(static_cast<size_t>(size) * size, colour) {}

  /// Paints an ellipse whose edge is blurred over one pixel.
  void paint(const Ellipse& shape) {
    const float half = static_cast<float>(size_) / 2;
    const float reach = std::max(shape.half_width, shape.half_height);
    const auto edge = [&](float at) { return std::clamp(static_cast<int>((at + 1) * half), 0, size_ - 1); };
    const float cosine = std::cos(shape.angle);
    const float sine = std::sin(shape.angle);
    const float sharpness = half * std::min(shape.half_width, shape.half_height);
    for (int y = edge(shape.y - reach); y <= edge(shape.y + reach); ++y) {
      const float down = (static_cast<float>(y) + 0.5F) / half - 1 - shape.y;
      for (int x = edge(shape.x - reach); x <= edge(shape.x + reach); ++x) {
        const float across = (static_cast<float>(x) + 0.5F) / half - 1 - shape.x;
        const float u = (across * cosine + down * sine) / shape.half_width;
        const float v = (down * cosine - across * sine) / shape.half_height;
        const float cover = std::clamp((1 - std::sqrt(u * u + v * v)) * sharpness + 0.5F, 0.0F, 1.0F);
        Colour& pixel = pixels_[static_cast<size_t>(y) * size_ + x];
        for (size_t i = 0; i < 3; ++i) pixel[i] += cover * (shape.colour[i] - pixel[i]);
      }
    }
  }

  /// Renders the canvas under a tinted light from one side, and adds noise.
  Image photograph(Draws& shot, Random grain) const {
    const float brightness = shot(0.65F, 1.15F);
    const Colour tint = shot.colour(0.9F, 1.1F);
    const float slope = shot(-0.5F, 0.5F);
    Image image;
    image.reshape(size_, size_);
    for (int64_t at = 0; at < std::ssize(pixels_); ++at) {
      const float light =
          brightness * (1 + slope * (static_cast<float>(at % size_) / static_cast<float>(size_) - 0.5F));
      const float noise = grain.uniform(at, -0.02F, 0.02F);
      for (size_t i = 0; i < 3; ++i) {
        image.pixels[3 * at + i] =
            static_cast<uint8_t>(255 * std::clamp(pixels_[at][i] * light * tint[i] + noise, 0.0F, 1.0F));
      }
    }
    return image;
  }

 private:
  int size_;
  std::vector<Colour> pixels_;  ///< [size, size] RGB from 0 to 1
};

}  // namespace

Image draw_face(uint64_t seed, int64_t identity, int64_t shot, int size) {
  const Random random = Random(seed, "shot", identity).fork(shot);
  Draws draws(random.fork(0));
  Canvas canvas(size, draws.colour(0, 1));
  for (int clutter = 0; clutter < 4; ++clutter) {
    canvas.paint({draws(-1, 1), draws(-1, 1), draws(0.2F, 0.7F), draws(0.2F, 0.7F), draws(0, 3), draws.colour(0, 1)});
  }
  const Pose pose{draws(-0.1F, 0.1F), draws(-0.1F, 0.1F), draws(0.92F, 1.12F), draws(-0.18F, 0.18F)};
  for (const Ellipse& shape : face_of(Draws(Random(seed, "identity", identity)), draws)) canvas.paint(pose(shape));
  return canvas.photograph(draws, random.fork(1));
}

}  // namespace throng
