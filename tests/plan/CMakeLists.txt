warpfold_test(plan_test SOURCES plan_test.cc LIBRARIES warpfold_plan rapidcheck)
set_tests_properties(plan_test PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=2000")
