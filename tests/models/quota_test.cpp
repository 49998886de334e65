#include "tools/server/quota.h"

#include "tests/support/catch.h"

namespace qwren::tools {

TEST_CASE("A reservation waits for a release, unless waiters hold what it needs") {
  using Result = Reservation::WaitResult;
  Quota quota(10);
  Reservation first(quota), second(quota);
  REQUIRE(first.try_resize(4));
  REQUIRE(second.try_resize(4));
  CHECK_FALSE(first.try_resize(7));
  CHECK(first.wait_to_resize(7, 0) == Result::timeout);
  CHECK(second.wait_to_resize(7, 0) == Result::deadlock);
  REQUIRE(second.try_resize(3));
  CHECK(first.wait_to_resize(7, 0) == Result::resized);
  CHECK(second.wait_to_resize(10, 0) == Result::timeout);
}

}  // namespace qwren::tools
