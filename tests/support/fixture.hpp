// What the unit and MPI tests share. They run in the project's root.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "comm/communicator.hpp"
#include "core/error.hpp"
#include "core/files.hpp"

namespace throng::test {

const Communicator& world();
const Device& device();

/// False on a CPU and on the simulated device, whose results repeat bit for bit.
bool on_real_gpu();

/// A new empty folder, the same on every rank, removed when the program ends. Collective.
Path scratch_folder();

/// Ends a test of something that only a CPU does, and says why, unless the device is one.
#define SKIP_UNLESS_ON_CPU(reason) \
  if (::throng::test::device().space != ::throng::Space::kHost) GTEST_SKIP() << (reason)

/// Matches a callable that throws an `E` whose message holds every one of `parts`.
template <class E = InputError, class... Parts>
auto fails_with(const Parts&... parts) {
  return testing::ThrowsMessage<E>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace throng::test
