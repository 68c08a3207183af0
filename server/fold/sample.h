// What a kernel for tables computes of each element.
//
// A table's fold describes an element in 64 bits, through f64 if it is a float. That is slow on
// most GPUs, and halves a CPU's lanes. So an element of at most 32 bits can be taken as it is.
#pragma once

#include "server/fold/catalogue/table.h"
#include "server/fold/fold.h"

namespace warpfold::fold {

struct Sample {
  // It gives a value, and then a mark that is 0 if the element is filtered out. Unless the sample
  // is narrow, those are the fold's two fields. With weights, the mark always is the second.
  Program program;

  // The value is the element, from which the fields follow. For a selection it is an f32, an i32 or
  // a u32.
  bool narrow = false;
  bool smallest = false;  // A narrow selection keeps the least values.
};

Sample WideSample(const Fold& fold);

// The wide one, if the fields are not made of an element of up to 32 bits.
Sample NarrowestSample(const Fold& fold, Table::Kind kind);

}  // namespace warpfold::fold
