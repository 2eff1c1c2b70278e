// Runs tests of the kernels alone, with neither MPI nor LibTorch, so that they build quickly against any Kokkos.
#include <gtest/gtest.h>

#include <iostream>

#include "kernels/runtime.hpp"
#include "support/device_vector.hpp"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const throng::kernels::Runtime runtime({.space = throng::test::kernel_space(), .threads = 2});
  std::cout << throng::kernels::describe() << '\n';
  return RUN_ALL_TESTS();
}
