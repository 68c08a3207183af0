warpfold_test(rpc_test SOURCES admission_test.cc call_test.cc codec_test.cc precompile_test.cc wire_test.cc
              LIBRARIES warpfold_rpc warpfold_metrics warpfold_proto warpfold_server_process)
