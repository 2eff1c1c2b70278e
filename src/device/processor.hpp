// What the host's processor can do, where that decides a method.
#pragma once

namespace throng {

/// Whether it may have units for matrices, such as AMX, which multiply bf16 many times as fast as fp32. Vector
/// instructions are at most twice as fast, so without such units a method that saves work in fp32 can beat bf16.
bool has_matrix_units();

}  // namespace throng
