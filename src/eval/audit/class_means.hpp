// The vectors that stand for classes in an audit. A class is read from the disk slab by slab, however large it is.
#pragma once

#include "eval/audit/dominant_centres.hpp"
#include "eval/audit/embedded_set.hpp"

namespace throng::audit {

/// [images] Whether each counts in its class's mean. Null stands for all. Where none of a class does, as in a small
/// one with many strangers, those count that agree best with the others.
using Trust = const Table<uint8_t>*;

/// An image's cosine with its class's direction.
struct OwnCosine {
  double apart;     ///< where that is a mean, of the other images; NaN if there is none
  double included;  ///< of those and the image itself
};

struct ClassDirections {
  VectorTable units;     ///< [classes]; zeros for a class without images
  Table<OwnCosine> own;  ///< [images]
};

/// A class's direction is its dominant centre if `centres` has one for it, and otherwise its mean. Collective.
ClassDirections class_directions(const EmbeddedSet& set, Trust trust, const DominantCentres* centres,
                                 const Workspace& workspace);

/// The dot product of two is the classes' "likeness": the mean cosine between their images, over the geometric mean of
/// that within each. Two halves of one class score about 1 whatever their sizes, while the cosine of two means grows
/// with the sizes. A class counts one pair of cosine 1 besides its own, so that for single images it is their cosine.
struct ScaledMeans {
  VectorTable vectors;     ///< [classes]
  Table<int64_t> members;  ///< [classes] how many images are trusted
  double within = 1;       ///< the mean cosine of two images of one class, over the classes that have two
};

/// Collective.
ScaledMeans scaled_means(const EmbeddedSet& set, Trust trust, const Workspace& workspace);

/// The likeness that a class of `means` has on average with a large sample of itself, if two images of one class have a
/// cosine of `within`. Collective.
double self_likeness(const ScaledMeans& means, double within, const Workspace& workspace);

}  // namespace throng::audit
