#pragma once

#include <cstddef>

namespace qwren::test {

// How often this program has called operator new.
size_t allocation_count();

// The call that brings the count to `number` fails. With 0, none does.
void fail_allocation(size_t number);

}  // namespace qwren::test
