// The 16-bit floating-point types, as storage. Their conversions have no branches, so loops over them vectorise.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/portable.hpp"

namespace throng {

template <class To, class From>
THRONG_PORTABLE To reinterpret_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// Enumerations, because GCC copies a struct in an `omp simd` loop through memory and gives up on the loop.
enum class BFloat16 : uint16_t {};
enum class Float16 : uint16_t {};

THRONG_PORTABLE float widen(float value) { return value; }

THRONG_PORTABLE float widen(BFloat16 value) { return reinterpret_bits<float>(static_cast<uint32_t>(value) << 16); }

THRONG_PORTABLE float widen(Float16 value) {
  const auto bits = static_cast<uint32_t>(value);
  const uint32_t magnitude = (bits & 0x7FFFU) << 13;
  // The product moves the exponent's bias from 15 to 127, and gets subnormals right too.
  const auto finite = reinterpret_bits<uint32_t>(reinterpret_bits<float>(magnitude) * 0x1p112F);
  const uint32_t wide = (bits & 0x7C00U) == 0x7C00U ? magnitude | 0x7F800000U : finite;
  return reinterpret_bits<float>(wide | (bits & 0x8000U) << 16);
}

/// Rounds to the nearest, ties to even.
template <class T>
THRONG_PORTABLE T narrow(float value);

template <>
THRONG_PORTABLE float narrow<float>(float value) {
  return value;
}

template <>
THRONG_PORTABLE BFloat16 narrow<BFloat16>(float value) {
  const auto bits = reinterpret_bits<uint32_t>(value);
  const uint32_t rounded = bits + 0x7FFFU + ((bits >> 16) & 1U);
  return static_cast<BFloat16>(((bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC00000U : rounded) >> 16);
}

template <>
THRONG_PORTABLE Float16 narrow<Float16>(float value) {
  const auto bits = reinterpret_bits<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  // Adding 0.5 shifts a value below 2^-14 to where the hardware rounds it to a subnormal's precision.
  const uint32_t small = reinterpret_bits<uint32_t>(reinterpret_bits<float>(magnitude) + 0.5F) - 0x3F000000U;
  const uint32_t normal = (magnitude - (112U << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
  const uint32_t huge = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  const uint32_t half = magnitude >= (143U << 23) ? huge : magnitude < (113U << 23) ? small : normal;
  return static_cast<Float16>(half | ((bits >> 16) & 0x8000U));
}

}  // namespace throng
