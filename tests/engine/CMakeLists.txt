warpfold_test(engine_test SOURCES engine_test.cc limits_test.cc planning_test.cc store_test.cc
              LIBRARIES warpfold_engine warpfold_cpu)
