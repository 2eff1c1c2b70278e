// A copy to a GPU that does not hold its computing up.
#pragma once

#include "core/buffer.hpp"
#include "device/device_timer.hpp"

namespace throng {

/// Copies staging memory to a GPU's array of the same type and size. It starts after the work that is queued now, and
/// runs beside the work that is queued later. Leave both alone until the mark has been reached.
DeviceMark upload_beside_computing(Buffer from, Buffer to);

}  // namespace throng
