// The C declarations that this library implements. Nothing else is exported.
#pragma once

#include <stdint.h>

#pragma GCC visibility push(default)
extern "C" {
#include "tolka_backend.h"
// After the header above, which it builds on.
#include "tolka_gpu.h"
}
#pragma GCC visibility pop
