// The yardstick: how fast this machine's threads can read memory at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace warpfold::bench {

// Reads every whole 64 KiB of `bytes` on all threads, and gives the exclusive or of its words.
uint64_t PlainRead(std::span<const std::byte> bytes);

}  // namespace warpfold::bench
