// Kernels on the stored class centres. A list of rows is int32, names no row twice if it is to be written, and has -1
// for "none".
#pragma once

#include <cstdint>

#include "core/buffer.hpp"
#include "core/random.hpp"
#include "core/step_values.hpp"

namespace throng::kernels {

/// One rank's centres, a row each, and those of one class together. A row is stored as it stood when it was last
/// updated: its present (weight, momentum) is the stored pair times the 2 x 2 matrix idle_table[idle_since[row]].
struct Centres {
  Buffer weights;  ///< [rows, width] fp32 or bf16, as the next two
  Buffer momentum;
  Buffer variance;         ///< AdamW's second moment; empty for SGD
  Buffer idle_since;       ///< [rows] int32
  Buffer idle_table;       ///< [entries, 4] fp32: see IdleTable
  int64_t first_row = 0;   ///< among those of all ranks
  bool normalised = true;  ///< whether a centre enters the products at unit length
};

constexpr float kInitialDeviation = 0.01F;

/// The first `dimensions` columns get mean 0 and kInitialDeviation, as a function of the row. They are sums of eight
/// uniform numbers: nearly normal, the same bits on every device, and fast enough for billions.
void initialise_centres(const Centres& centres, int64_t dimensions, Random random);

/// `out`, [rows, width], gets the rows' present weights as they enter the products, and zeros for -1.
void gather_centres(const Centres& centres, Buffer rows, Buffer out);

/// For each of `embeddings`, [samples, width] fp32, `rows` gets the row of the nearest among the `sub_centres` of its
/// class: the first of equal ones. `class_rows` has each sample's class among this rank's, or -1, which gives -1.
void nearest_sub_centres(const Centres& centres, int64_t sub_centres, Buffer class_rows, Buffer embeddings,
                         Buffer rows);

struct CentreUpdate {
  float gradient_factor = 1;
  const StepValues* values = nullptr;  ///< on the device
  double lr_factor = 1;
  float momentum = 0;  ///< AdamW's beta1
  float weight_decay = 0;
  float beta2 = 0;
  float eps = 0;
  float first_correction = 1;  ///< AdamW: 1 / (1 - beta1^t)
  float second_correction = 1;
  int32_t idle_since = 0;  ///< the new idle_since of the updated rows
  Random rounding;
};

/// One optimiser step, whose `update` is in the device's memory. `gradient` is with respect to what gather_centres()
/// gave. bf16 is rounded stochastically.
void update_centres(const Centres& centres, Buffer rows, Buffer gradient, const CentreUpdate* update);

/// Stores every row's present state, and sets its idle_since to 0.
void catch_up_centres(const Centres& centres, Random rounding);

/// Sets `flag`, one int32, to 1 if the squared length of any stored centre is not finite, and else leaves it.
void flag_blown_centres(const Centres& centres, Buffer flag);

}  // namespace throng::kernels
