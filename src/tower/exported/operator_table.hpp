// Which of LibTorch's operators a file may call, and in what precision. LibTorch also has operators that open files,
// take raw memory or trust their indices, so what is not listed here is refused.
#pragma once

#include <optional>
#include <string>

namespace throng::exported {

/// What an operator does with 16-bit activations. The classes follow PyTorch's autocast for CUDA, on every device.
enum class Arithmetic {
  kAsGiven,  ///< it takes any mix of types
  kAlike,    ///< a mix of types is widened to fp32
  kProduct,  ///< its factors are narrowed
  kFloat32,  ///< its inputs are widened
};

/// `name` is without "aten::", overload and the underscore of an in-place form. Nothing if it is not allowed.
std::optional<Arithmetic> arithmetic_of(const std::string& name);

/// Whether the operator's result is a view or a copy, depending on its input's strides.
bool may_copy_or_view(const std::string& name);

/// Whether the operator writes a number that it is given into a tensor of its input's type.
bool takes_fill_value(const std::string& name);

/// Whether the operator passes no gradient to its parameter `parameter`.
bool stops_gradient(const std::string& name, const std::string& parameter);

}  // namespace throng::exported
