// Runs tests of the kernels alone, with neither MPI nor LibTorch, so that they build quickly against any Kokkos.
#include <gtest/gtest.h>

#include <cstdlib>
#include <exception>
#include <iostream>
#include <string>

#include "kernels/runtime.hpp"
#include "simulator/simulator.hpp"
#include "support/device_vector.hpp"

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
#ifndef THRONG_CUDA
  if (throng::simulator::is_chosen()) throng::simulator::open();
#endif
  const char* asked = std::getenv("THRONG_TEST_THREADS");
  const int threads = asked != nullptr ? std::stoi(asked) : 2;
  const throng::kernels::Runtime runtime({.space = throng::test::kernel_space(), .threads = threads});
  std::cout << throng::kernels::describe() << '\n';
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {  // as when there is no GPU, or not the one that the kernels were built for
  std::cerr << "error: " << error.what() << '\n';
  return 2;
}
