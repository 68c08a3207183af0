// A handle for a running state.
#pragma once

#include "client/cpp/running.h"  // IWYU pragma: export
