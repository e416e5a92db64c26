#pragma once

#include "plan/validate/Validate.h"
#include "runtime/plan/Example.h"

/// Applies the statement `edit` to the enclosing namespace's example, named `plan`, and expects
/// `validate` to say `cause`.
#define EXPECT_REFUSED(edit, cause)                                                                \
  do {                                                                                             \
    plan = makePlan();                                                                             \
    edit;                                                                                          \
    EXPECT_THAT(example::errorOf([&] { validate(plan); }), testing::HasSubstr(cause));             \
  } while (false)
