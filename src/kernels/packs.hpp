// Neighbouring elements that a GPU's thread loads or stores with one instruction. Only this folder's sources include
// it.
#pragma once

#include <cstring>
#include <type_traits>

#include "kernels/launch.hpp"

#ifdef THRONG_KERNELS_ON_GPU
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace throng::kernels {

constexpr int kPackBytes = 16;

template <int kSize>
struct Floats {
  KOKKOS_FORCEINLINE_FUNCTION float& operator[](int i) { return values[i]; }
  KOKKOS_FORCEINLINE_FUNCTION float operator[](int i) const { return values[i]; }

  float values[kSize];
};

/// The two 16-bit floats in a word, of which the first is its lower half.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION Floats<2> widen_pair(uint32_t word) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return {{reinterpret_bits<float>(word << 16), reinterpret_bits<float>(word & 0xFFFF0000U)}};
  } else {
#ifdef __CUDA_ARCH__
    return {{__half2float(__ushort_as_half(word & 0xFFFFU)), __half2float(__ushort_as_half(word >> 16))}};
#else
    return {{widen(static_cast<T>(word & 0xFFFFU)), widen(static_cast<T>(word >> 16))}};
#endif
  }
}

/// The way back. A GPU has one instruction for it, which rounds as narrow() does.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION uint32_t narrow_pair(float first, float second) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, BFloat16>) {
    return reinterpret_bits<uint32_t>(__floats2bfloat162_rn(first, second));
  } else {
    return reinterpret_bits<uint32_t>(__floats2half2_rn(first, second));
  }
#else
  return static_cast<uint32_t>(narrow<T>(first)) | static_cast<uint32_t>(narrow<T>(second)) << 16;
#endif
}

/// kPackBytes of elements of type T, at an address that is a multiple of that.
template <class T>
class WidePack {
 public:
  using Element = T;
  static constexpr int kSize = kPackBytes / sizeof(T);

  KOKKOS_FORCEINLINE_FUNCTION static WidePack load(const T* from) {
    WidePack pack;
#ifdef __CUDA_ARCH__
    const uint4 words = *reinterpret_cast<const uint4*>(from);
    memcpy(pack.words_, &words, kPackBytes);
#else
    std::memcpy(pack.words_, aligned(from), kPackBytes);
#endif
    return pack;
  }

  KOKKOS_FORCEINLINE_FUNCTION void store(T* to) const {
#ifdef __CUDA_ARCH__
    __stwb(reinterpret_cast<uint4*>(to), {words_[0], words_[1], words_[2], words_[3]});  // nvcc may split an assignment
#else
    std::memcpy(aligned(to), words_, kPackBytes);
#endif
  }

  KOKKOS_FORCEINLINE_FUNCTION static WidePack narrowed(const Floats<kSize>& values) {
    WidePack pack;
    for (int word = 0; word < kWords; ++word) {
      if constexpr (kSize == kWords) {
        pack.words_[word] = reinterpret_bits<uint32_t>(values[word]);
      } else {
        pack.words_[word] = narrow_pair<T>(values[2 * word], values[2 * word + 1]);
      }
    }
    return pack;
  }

  KOKKOS_FORCEINLINE_FUNCTION float operator[](int i) const {
    if constexpr (kSize == kWords) {
      return reinterpret_bits<float>(words_[i]);
    } else {
      return widen_pair<T>(words_[i / 2])[i % 2];
    }
  }

 private:
  static constexpr int kWords = kPackBytes / sizeof(uint32_t);

  /// A CPU would not mind the address on which a GPU faults.
  template <class U>
  KOKKOS_INLINE_FUNCTION static U* aligned(U* address) {
    if (reinterpret_cast<uintptr_t>(address) % kPackBytes != 0) Kokkos::abort("a wide access must be aligned");
    return address;
  }

  uint32_t words_[kWords];
};

/// The same interface for one element, at any address.
template <class T>
class SinglePack {
 public:
  using Element = T;
  static constexpr int kSize = 1;

  KOKKOS_FORCEINLINE_FUNCTION static SinglePack load(const T* from) { return {*from}; }
  KOKKOS_FORCEINLINE_FUNCTION void store(T* to) const { *to = value; }
  KOKKOS_FORCEINLINE_FUNCTION static SinglePack narrowed(const Floats<1>& values) { return {narrow<T>(values[0])}; }
  KOKKOS_FORCEINLINE_FUNCTION float operator[](int /*i*/) const { return widen(value); }

  T value;
};

/// Whether every row of the matrix consists of whole WidePacks. True of an empty Buffer.
inline bool has_wide_rows(const Buffer& matrix) {
  return matrix.size() == 0 || (reinterpret_cast<uintptr_t>(matrix.data) % kPackBytes == 0 &&
                                matrix.columns * size_of(matrix.type) % kPackBytes == 0);
}

}  // namespace throng::kernels
