// GPU memory that a server on the same host reads in place.
#pragma once

#include "client/cpp/gpu_memory.h"  // IWYU pragma: export
