#include "device/product.hpp"

#include <functional>

#include "core/random.hpp"
#include "device/array.hpp"
#include "device/cpu/int16_product.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

struct Shape {
  int64_t rows, inner, columns;
};

/// Small whole numbers, whose products and sums are exact in every type's fp32 accumulator.
std::vector<float> small_integers(int64_t count, const char* purpose) {
  const Random random(1, purpose);
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(random.below(i, 15) - 7);
  return values;
}

Array as_type(const Device& device, const std::vector<float>& values, int64_t columns, DType type) {
  Array array(device, type, std::ssize(values) / columns, columns);
  copy(host_buffer(values, columns), array);
  return array;
}

using Product = std::function<void(const Factor&, const Factor&, const Buffer&)>;

void check_product(const Device& device, Shape shape, DType type, bool turn_left, bool turn_right,
                   const Product& product) {
  const auto [rows, inner, columns] = shape;
  const std::vector<float> left = small_integers(rows * inner, "left");
  const std::vector<float> right = small_integers(inner * columns, "right");
  const Array a = as_type(device, left, turn_left ? rows : inner, type);
  const Array b = as_type(device, right, turn_right ? inner : columns, type);
  const Array out(device, product_type(a.space, type), rows, columns);
  fill(out, NAN);
  product(turn_left ? transposed(a) : a, turn_right ? transposed(b) : b, out);

  const std::vector<float> got = to_vector<float>(out);
  std::vector<float> sampled;
  std::vector<float> expected;
  for (int64_t at = rows * columns - 1; at >= 0; at -= 1 + rows * columns / 211) {
    const int64_t i = at / columns;
    const int64_t j = at % columns;
    float sum = 0;
    for (int64_t k = 0; k < inner; ++k) {
      sum += left[turn_left ? k * rows + i : i * inner + k] * right[turn_right ? j * inner + k : k * columns + j];
    }
    expected.push_back(sum);
    sampled.push_back(got[at]);
  }
  EXPECT_EQ(sampled, to_vector<float>(as_type(device, expected, 1, out.type)))
      << rows << " x " << inner << " x " << columns;
}

void check_product(Shape shape, DType type, bool turn_left, bool turn_right, bool native_bf16) {
  check_product(test::device(), shape, type, turn_left, turn_right,
                [&](const Factor& a, const Factor& b, const Buffer& out) { multiply(a, b, out, native_bf16); });
}

TEST(Product, InInt16IsExactForSmallIntegers) {
  constexpr Device kHost;  // the method is a CPU's, which every build has
  for (const Shape shape :
       {Shape{1, 1, 1}, Shape{3, 701, 1}, Shape{1030, 71, 65}, Shape{65, 2100, 270}, Shape{7, 515, 2070}}) {
    for (const DType type : {DType::kFloat32, DType::kBFloat16}) {
      for (int turns = 0; turns < 4; ++turns) {
        check_product(kHost, shape, type, (turns & 1) != 0, (turns & 2) != 0, Product(multiply_in_int16));
      }
    }
  }
}

TEST(Product, EveryPathSumsInFp32AndRoundsOnce) {
  for (const Shape shape :
       {Shape{1, 1, 1}, Shape{3, 700, 1}, Shape{1030, 70, 65}, Shape{65, 2100, 70}, Shape{70, 65, 1030}}) {
    for (const DType type : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
      for (int turns = 0; turns < 4; ++turns) {
        check_product(shape, type, (turns & 1) != 0, (turns & 2) != 0, /*native_bf16=*/false);
      }
    }
    check_product(shape, DType::kBFloat16, false, true, /*native_bf16=*/true);
  }
}

}  // namespace
}  // namespace throng
